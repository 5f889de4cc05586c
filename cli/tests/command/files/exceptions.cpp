#include <cstdio>

extern "C" void throw_kind(int kind) {
    if (kind == 0) throw 7;
    if (kind == 1) throw 1.5;
    throw 'c';
}

extern "C" void catch_int(void (*function)(int)) {
    try {
        function(0);
    } catch (int value) {
        std::printf("C++ caught %d\n", value);
    }
}
