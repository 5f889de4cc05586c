// Compiled once with MAIN and once with PART, so that two objects hold the same inline definitions.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct Noisy {
    std::string name;
    ~Noisy() { std::printf("drop %s\n", name.c_str()); }
};

inline int &counter() {
    static int count;
    return count;
}

template <typename T> __attribute__((noinline)) T pick(const std::vector<T> &items, size_t index) {
    Noisy guard{"guard " + std::to_string(++counter())};
    return items.at(index);
}

int part(size_t index);

#ifdef PART
int part(size_t index) {
    thread_local Noisy local{"local " + std::to_string(index)};
    return pick<int>({4, 5, 6}, index);
}
#endif

#ifdef MAIN
static Noisy global{"global"};

int main() {
    std::printf("%d\n", pick<int>({1, 2}, 1));
    std::thread([] { std::printf("%d\n", part(2)); }).join();
    try {
        part(3);
    } catch (const std::out_of_range &) {
        std::printf("caught after %d\n", counter());
    }
}
#endif
