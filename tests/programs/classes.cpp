// Templates, virtual calls, static objects and exceptions.
#include <cstdio>
#include <stdexcept>
#include <typeinfo>

struct Noisy {
  const char *name;
  explicit Noisy(const char *name) : name(name) { std::printf("+%s\n", name); }
  ~Noisy() { std::printf("-%s\n", name); }
};
Noisy first("first"), second("second");
Noisy urgent __attribute__((init_priority(200))) ("urgent");

template <class T> struct Tally {
  static inline T total = 1;
  static T add(T x) { return total += x; }
};

inline int calls() {
  static Noisy local("local");
  static int count;
  return ++count;
}

struct Shape {
  virtual ~Shape() = default;
  virtual int area() const = 0;
};
struct Named {
  virtual const char *name() const { return "shape"; }
};
struct Square : Named, virtual Shape {
  int side;
  explicit Square(int side) : side(side) {}
  int area() const override { return side * side; }
  const char *name() const override { return "square"; }
};

struct Mistake : std::runtime_error {
  using runtime_error::runtime_error;
};

[[gnu::noinline]] static void fail(int kind) {
  Noisy guard("guard");
  if (kind == 0) throw 7;
  if (kind == 1) throw Mistake("mistake");
  if (kind == 2) (void)dynamic_cast<Mistake &>(*(std::exception *)new std::logic_error("no"));
}

static Shape *kept;
static void (*volatile stored)(int) = fail;

extern "C" void run() {
  using std::printf; // older compilers describe this in a way that newer ones abort on
  printf("templates %d %g %d\n", Tally<int>::add(2), Tally<double>::add(0.5), calls());
  if (kept) {
    std::printf("virtual %d %s %d\n", kept->area(), dynamic_cast<Named *>(kept)->name(),
                typeid(*kept) == typeid(Square));
    delete kept;
  }
  kept = new Square(Tally<int>::total);
  for (int kind = 0; kind < 4; kind++) {
    try {
      try {
        kind % 2 ? stored(kind) : fail(kind);
      } catch (int number) {
        std::printf("int %d\n", number);
        throw;
      }
    } catch (const Mistake &error) {
      std::printf("own %s\n", error.what());
    } catch (const std::exception &error) {
      std::printf("standard %s\n", error.what());
    } catch (...) {
      std::puts("other");
    }
  }
}
