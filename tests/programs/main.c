// The native build's entry point.
void run(void);

int main(void) {
  for (int i = 0; i < 3; i++) run();
}
