#include <stdio.h>
#include <stdlib.h>
#include "quickjs.h"

static const char script[] =
    "function check(holds) { if (!holds) throw new Error('a check failed'); }\n"
    "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }\n"
    "function* squares(n) { for (let i = 0; i < n; i++) yield i * i; }\n"
    "class Point { constructor(x, y) { this.x = x; this.y = y; } get length() { return Math.sqrt(this.x ** 2 + this.y ** 2); } }\n"
    "let sum = 0, area = 0;\n"
    "for (let round = 1; round <= scale; round++) {\n"
    "  let seed = round;\n"
    "  const list = Array.from({length: 4000}, () => seed = (seed * 75 + 74) % 65537).sort((a, b) => a - b);\n"
    "  check(list.every((x, i) => i == 0 || list[i - 1] <= x));\n"
    "  const points = list.map(x => new Point(x % 97, x / 13)), text = JSON.stringify(points);\n"
    "  check(JSON.stringify(JSON.parse(text)) == text);\n"
    "  const counts = new Map();\n"
    "  for (const word of list.join(' ').replace(/(\\d)5/g, '$1x').split(' ')) counts.set(word.slice(-2), (counts.get(word.slice(-2)) ?? 0) + 1);\n"
    "  for (const point of points) area += point.length;\n"
    "  for (const square of squares(5000)) sum = sum + square | 0;\n"
    "  let big = 1n;\n"
    "  for (let i = 1n; i < 300n; i++) big *= i;\n"
    "  check(BigInt(big.toString()) / 299n * 299n == big);\n"
    "  try { null.x; } catch (error) { sum += error.message.length; }\n"
    "  sum = sum + fib(24) + counts.size + text.length + Number(big % 1000003n) | 0;\n"
    "}\n"
    "`${sum} ${area.toFixed(3)}`\n";

int main(int argc, char **argv) {
  JSContext *js = JS_NewContext(JS_NewRuntime());
  JS_SetPropertyStr(js, JS_GetGlobalObject(js), "scale", JS_NewInt32(js, argc > 1 ? atoi(argv[1]) : 1));
  JSValue result = JS_Eval(js, script, sizeof script - 1, "script", JS_EVAL_TYPE_GLOBAL);
  int failed = JS_IsException(result);
  puts(JS_ToCString(js, failed ? JS_GetException(js) : result));
  return failed;
}
