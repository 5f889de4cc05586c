#include <stdio.h>
#include <stdlib.h>
#include "duktape.h"

static const char SCRIPT[] =
    "(function (rounds) {\n"
    "  function Queue() { this.items = []; this.head = 0; }\n"
    "  Queue.prototype.put = function (item) { this.items.push(item); };\n"
    "  Queue.prototype.take = function () { return this.items[this.head++]; };\n"
    "  function distances(side, seed) {\n"
    "    var far = {0: 0}, queue = new Queue(), total = 0;\n"
    "    for (var cell = 0; cell !== undefined; cell = queue.take())\n"
    "      [1, -1, side, -side].forEach(function (step) {\n"
    "        var next = cell + step;\n"
    "        if (next < 0 || next >= side * side || next in far || (next * seed) % 11 === 3) return;\n"
    "        total += far[next] = far[cell] + 1;\n"
    "        queue.put(next);\n"
    "      });\n"
    "    return total;\n"
    "  }\n"
    "  var sum = 0;\n"
    "  for (var round = 1; round <= rounds; round++) {\n"
    "    var words = [], x = 0.5;\n"
    "    for (var i = 0; i < 20000; i++) { x = 3.9 * x * (1 - x); sum = (sum * 31 + (x * 1000 | 0) ^ i) >>> 4; }\n"
    "    for (i = 0; i < 400; i++) words.push((i * 7919 + round).toString(36));\n"
    "    var text = JSON.stringify(words.sort());\n"
    "    if (JSON.parse(text).join() !== words.join()) throw new Error('JSON differs');\n"
    "    sum = (sum + text.replace(/[0-9]+/g, '#').length + distances(30, round)) >>> 0;\n"
    "  }\n"
    "  return sum;\n"
    "})";

int main(int argc, char **argv) {
  duk_context *context = duk_create_heap_default();
  if (duk_peval_string(context, SCRIPT)) return 1;
  duk_push_int(context, argc > 1 ? atoi(argv[1]) : 1);
  if (duk_pcall(context, 1)) return 1;
  printf("checksum %X\n", duk_get_uint(context, -1));
  duk_destroy_heap(context);
  return 0;
}
