// A loop of virtual calls, which reach one class 49 times in 50.
#include <memory>
#include <vector>

struct Shape {
  virtual long area() const = 0;
  virtual ~Shape() = default;
};
struct Square : Shape {
  long side;
  explicit Square(long side) : side(side) {}
  long area() const override { return side * side; }
};
struct Triangle : Shape {
  long base;
  explicit Triangle(long base) : base(base) {}
  long area() const override { return base * (base + 1) / 2; }
};

extern "C" long run(long unused, long scale) {
  std::vector<std::unique_ptr<Shape>> shapes;
  for (long i = 0; i < 1000; i++)
    if (i % 50) shapes.push_back(std::make_unique<Square>(i));
    else shapes.push_back(std::make_unique<Triangle>(i));
  long sum = 0;
  for (long round = 0; round < 100 * scale; round++)
    for (const auto &shape : shapes) sum += shape->area();
  return sum;
}
