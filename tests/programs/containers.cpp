// The standard library: its templates are compiled here, and the rest is in libstdc++.
#include <iostream>
#include <map>
#include <string>
#include <vector>

static std::map<std::string, std::vector<int>> seen;

extern "C" void run() {
  auto &numbers = seen["a key that is too long to be stored inline"];
  numbers.push_back(seen.size());
  seen[std::to_string(numbers.size())].push_back(0);
  try {
    std::cout << numbers.at(1) << ' ' << seen.size() << std::endl;
  } catch (const std::out_of_range &) {
    std::cout << "out of range" << std::endl;
  }
}
