// Makes a library choose its plain C over inline assembly and intrinsics, once the system's headers have been read.
#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#undef __aarch64__
#undef __x86_64__
#undef __SSE2__
