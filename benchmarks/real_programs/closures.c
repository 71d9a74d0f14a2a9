// An expression that is compiled to a tree of closures, as rule evaluators do.
typedef struct Node Node;
struct Node {
  long (*evaluate)(const Node *, const long *);
  const Node *left, *right;
  long value;
};

#define LEFT node->left->evaluate(node->left, row)
#define RIGHT node->right->evaluate(node->right, row)
static long constant(const Node *node, const long *row) { return node->value; }
static long column(const Node *node, const long *row) { return row[node->value]; }
static long add(const Node *node, const long *row) { return LEFT + RIGHT; }
static long multiply(const Node *node, const long *row) { return LEFT * RIGHT; }
static long less(const Node *node, const long *row) { return LEFT < RIGHT; }

static Node nodes[64], *next;

static const Node *make(Node node) {
  *next = node;
  return next++;
}

// The sum of some columns, each times a constant.
static const Node *terms(long count) {
  const Node *term = make((Node){multiply, make((Node){column, .value = count % 4}),
                                 make((Node){constant, .value = count + 1})});
  return count ? make((Node){add, terms(count - 1), term}) : term;
}

long run(long unused, long scale) {
  next = nodes;
  const Node *rule = make((Node){less, terms(5), make((Node){constant, .value = 100000})});
  long matches = 0;
  for (long i = 0; i < 10000 * scale; i++) {
    long row[4] = {i % 10000, i & 255, 7, i >> 20};
    matches += rule->evaluate(rule, row);
  }
  return matches;
}
