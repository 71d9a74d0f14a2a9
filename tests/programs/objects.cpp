// C++ with no exceptions and no standard library, as every port can run it.
#include <stdio.h>

struct Noisy {
  const char *name;
  explicit Noisy(const char *name) : name(name) { printf("+%s\n", name); }
  ~Noisy() { printf("-%s\n", name); }
};
Noisy first("first"), second("second");

template <class T> struct Tally {
  static inline T total = 1;
  static T add(T x) { return total += x; }
};

inline int calls() {
  static Noisy local("local");
  static int count;
  return ++count;
}

static int seed() { return printf("seed\n") ? 40 : 0; }
thread_local int own = seed();

struct Shape {
  virtual ~Shape() = default;
  virtual int area() const = 0;
};
struct Named {
  virtual ~Named() = default;
  virtual const char *name() const { return "shape"; }
};
struct Square : Named, virtual Shape {
  int side;
  explicit Square(int side = 1) : side(side) {}
  int area() const override { return side * side; }
  const char *name() const override { return "square"; }
};
struct Line : Shape {
  int area() const override { return 0; }
};

static Shape *volatile kept;
static int (Shape::*volatile measure)() const = &Shape::area;

extern "C" void run() {
  printf("templates %d %g %d\n", Tally<int>::add(2), Tally<double>::add(0.5), calls());
  printf("thread %d\n", ++own);
  if (Shape *shape = kept) {
    printf("virtual %d %d %s %d\n", shape->area(), (shape->*measure)(),
           dynamic_cast<Named *>(shape)->name(), !dynamic_cast<Line *>(shape));
    delete shape;
  }
  kept = new Square(Tally<int>::total);
  Square *volatile several = new Square[3];
  printf("array %d\n", several[2].area());
  delete[] several;
}
