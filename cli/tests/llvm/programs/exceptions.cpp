// Exceptions, virtual calls, templates, constructors of globals and thread-locals, with the standard library.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct Noisy {
  std::string name;
  explicit Noisy(std::string name) : name(std::move(name)) { std::printf("made %s\n", this->name.c_str()); }
  ~Noisy() { std::printf("dropped %s\n", name.c_str()); }
};
Noisy global("global");
thread_local std::string greeting = "hello";
inline int shared_counter = 5;

struct Shape {
  virtual ~Shape() = default;
  virtual double area() const = 0;
};
struct Named {
  virtual ~Named() = default;
  virtual std::string name() const { return "something"; }
};
struct Square : Shape, Named {
  double side;
  explicit Square(double side) : side(side) {
    if (side < 0) throw std::invalid_argument("negative side");
  }
  double area() const override { return side * side; }
  std::string name() const override { return "square"; }
};
struct Fault {
  int code;
};

__attribute__((noinline)) bool risky(int n) {
  Noisy guard("guard " + std::to_string(n));
  switch (n) {
    case 0: throw n + 40;
    case 1: throw Fault{7};
    case 2: return Square(-1).area() > 0;
    case 3: return std::vector<int>(3).at(9);
    case 4: throw 1.5;
    default: return n % 2;
  }
}

int main() {
  long total = 0;
  for (int n = 0; n < 7; n++) {
    try {
      try {
        total = total * 3 + risky(n);
      } catch (const Fault &fault) {
        total += fault.code;
        throw;
      }
    } catch (int code) {
      total += code;
    } catch (const std::logic_error &error) {
      std::cout << "logic error: " << std::string(error.what()).substr(0, 13) << std::endl;
    } catch (...) {
      total += 1000;
    }
  }
  std::map<std::string, std::unique_ptr<Shape>> shapes;
  for (int side = 9; side > 0; side -= 2) shapes["n" + std::to_string(side)] = std::make_unique<Square>(side / 2.0);
  std::ostringstream text;
  std::string (Named::*method)() const = &Named::name;
  for (auto &[key, shape] : shapes) text << key << '=' << shape->area() << (dynamic_cast<Named &>(*shape).*method)() << ' ';
  std::vector<int> numbers(1000);
  std::generate(numbers.begin(), numbers.end(), [seed = 1u]() mutable { return (seed = seed * 69069 + 1) >> 20; });
  std::sort(numbers.begin(), numbers.end(), std::function<bool(int, int)>(std::greater<>()));
  std::atomic<long> sum{0};
  auto work = [&] {
    greeting += " there";
    for (int number : numbers) sum += number + greeting.size();
  };
  std::thread first(work), second(work);
  first.join(), second.join();
  std::cout << total << ' ' << text.str() << numbers[10] << ' ' << sum << ' ' << greeting << ++shared_counter << std::endl;
}
