#include "aten/networks.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "aten/sparse_contraction.h"

namespace jitfuse::aten {
namespace {

constexpr size_t kMostFactors = 7;
constexpr int kDeepest = 8;

/// For each axis of the tensor that owns the memory, the label of the one that shows all of it.
std::optional<Labels> labels_in_memory(const Tensor& tensor, const Labels& labels,
                                       const Guards& guards) {
  const Memory& memory = *tensor.memory;
  if (tensor.lens || memory.writes > 0 || memory.variable || labels.empty()) {
    return std::nullopt;
  }
  Labels found;
  for (size_t axis = 0; axis < memory.sizes.size(); ++axis) {
    const ir::Atom* atom = tensor.coordinates[axis].atom();
    if (memory.sizes[axis] == 1) {
      found.push_back(labels[0]);  // nothing is along it
    } else if (atom != nullptr && (*atom)->kind == ir::Atom::Kind::Variable &&
               guards.resolve(tensor.sizes[(*atom)->id] - memory.sizes[axis]) == 0) {
      found.push_back(labels[(*atom)->id]);
    } else {
      return std::nullopt;
    }
  }
  return found;
}

Network::Operand operand_of(const Factor& factor, const TensorRef& tensor, const Call& call) {
  const std::shared_ptr<const Network>& source = tensor->memory->network;
  if (!source || call.rehearsal().bypassed == nullptr ||
      source->operands[0].factor.value.dtype() != factor.value.dtype()) {
    return {factor, tensor};
  }
  // A detached tensor must not get the history of its factors.
  const bool has_history = std::ranges::any_of(
      source->operands, [](const Network::Operand& each) { return is_active(each.factor.value); });
  const auto labels = labels_in_memory(*tensor, factor.labels, call.guards());
  return labels && has_history == is_active(factor.value)
             ? Network::Operand{factor, tensor, source, *labels}
             : Network::Operand{factor, tensor};
}

/// One with a label for each axis of its `result`, and no operands yet.
Network along_axes_of(Value result) {
  const Shape shape = result.shape();
  Network network{.result = ir::natural_order(shape.size())};
  for (const int axis : network.result) {
    network.extents[axis] = shape[axis];
  }
  return network;
}

double multiplications_behind(std::span<const Network::Operand> operands) {
  double total = 0;
  for (const Network::Operand& operand : operands) {
    total += operand.source ? operand.source->multiplications : 0;
  }
  return total;
}

/// A product of operands, some of which may be those of a source.
struct Product {
  std::vector<Network::Operand> operands;
  Extents extents;
  int depth = 0;
  bool is_reordered = false;  ///< which only skipping zeros is a reason for
};

/// The products whose sum is `whole`, with the operands of a source in the place of number `at`.
std::vector<Product> opened(Product whole, size_t at) {
  const Network::Operand operand = whole.operands[at];
  const Network& source = *operand.source;
  std::map<int, int> renamed;
  for (size_t axis = 0; axis < source.result.size(); ++axis) {
    if (source.extents.at(source.result[axis]) != 1) {
      renamed.emplace(source.result[axis], operand.source_labels[axis]);
    }
  }
  for (const auto& [label, extent] : source.extents) {
    const int unused = whole.extents.rbegin()->first + 1;
    if (renamed.emplace(label, unused).second) {
      whole.extents.emplace(unused, extent);
    }
  }
  std::vector<Network::Operand> inner = source.operands;
  for (Network::Operand& each : inner) {
    for (Labels* labels : {&each.factor.labels, &each.source_labels}) {
      std::ranges::for_each(*labels, [&](int& label) { label = renamed.at(label); });
    }
  }
  ++whole.depth;
  if (source.is_sum) {
    std::vector<Product> products(inner.size(), whole);
    for (size_t term = 0; term < inner.size(); ++term) {
      products[term].operands[at] = inner[term];
    }
    return products;
  }
  const auto place = whole.operands.erase(whole.operands.begin() + static_cast<int>(at));
  whole.operands.insert(place, inner.begin(), inner.end());
  whole.is_reordered = true;
  return {whole};
}

/// One way to compute a product.
struct Order {
  double multiplications = HUGE_VAL;
  std::vector<std::variant<Product, SparseContraction>> terms;
  std::vector<Memory*> bypassed;
};

class Orderer {
 public:
  Orderer(Call& call, const Labels& result) : call_(call), result_(result) {}

  double dense_multiplications(const Product& product) const {
    double count = 1;
    for (const Size& extent : std::views::values(product.extents)) {
      count *= static_cast<double>(call_.guards().hint(extent));
    }
    return count;
  }

  bool has_coefficients(const Network::Operand& operand, int depth = 0) const {
    return operand.source ? depth < kDeepest &&
                                std::ranges::any_of(
                                    operand.source->operands,
                                    [&](auto& each) { return has_coefficients(each, depth + 1); })
                          : coefficients_of(operand) != nullptr;
  }

  /// It opens no operand before number `first`.
  Order best(const Product& product, size_t first) const {
    const double behind = multiplications_behind(product.operands);
    Order found;
    if (!product.is_reordered) {
      found = {dense_multiplications(product) + behind, {product}};
    }
    for (size_t at = 0; at < product.operands.size(); ++at) {
      if (auto sparse = with_sparse(product, at)) {
        const double count = sparse->multiplications().value_or(HUGE_VAL) + behind;
        found = count < found.multiplications ? Order{count, {std::move(*sparse)}} : found;
      }
      if (at < first || !may_open(product, at)) {
        continue;
      }
      Order sum{0, {}, {product.operands[at].tensor->memory.get()}};
      for (const Product& term : opened(product, at)) {
        Order own = best(term, at);
        sum.multiplications += own.multiplications;
        std::ranges::move(own.terms, std::back_inserter(sum.terms));
        std::ranges::move(own.bypassed, std::back_inserter(sum.bypassed));
      }
      found = sum.multiplications < found.multiplications ? std::move(sum) : found;
    }
    return found;
  }

  Value build(const Product& product) const {
    Equation equation{.result = result_};
    std::vector<Factor> factors;
    for (const Network::Operand& operand : product.operands) {
      equation.operands.push_back(factors.emplace_back(operand.factor).labels);
    }
    return contract_dense(equation, factors, product.extents, call_.guards());
  }
  static Value build(SparseContraction& sparse) { return sparse.build(); }

 private:
  const Coefficients* coefficients_of(const Network::Operand& operand) const {
    return operand.tensor ? call_.rehearsal().coefficients(operand.tensor) : nullptr;
  }

  /// A dense contraction stays as it is, unless it sums over nothing.
  bool may_open(const Product& product, size_t at) const {
    const auto& source = product.operands[at].source;
    return source && product.depth < kDeepest &&
           product.operands.size() + source->operands.size() - 1 <= kMostFactors &&
           (has_coefficients(product.operands[at]) ||
            (!source->is_sum && source->result.size() == source->extents.size()));
  }

  std::optional<SparseContraction> with_sparse(const Product& product, size_t at) const {
    const Network::Operand& sparse = product.operands[at];
    const Coefficients* coefficients = coefficients_of(sparse);
    if (coefficients == nullptr) {
      return std::nullopt;
    }
    std::vector<Factor> dense;
    for (const Network::Operand& operand : product.operands) {
      if (&operand != &sparse) {
        dense.push_back(operand.factor);
      }
    }
    return SparseContraction(sparse.factor, *coefficients, std::move(dense), result_,
                             product.extents, call_.guards());
  }

  Call& call_;
  const Labels& result_;
};

}  // namespace

Value contract_in_network(Call& call, const Equation& equation, std::span<const Factor> factors,
                          std::span<const TensorRef> tensors, const Extents& extents) {
  /// So many multiplications take about as long as checking that coefficients are unchanged.
  constexpr double kWorthChecking = 1 << 24;
  constexpr double kClearGain = 0.3;  // of the contraction's own multiplications
  Product product{.extents = extents};
  for (size_t at = 0; at < factors.size(); ++at) {
    product.operands.push_back(operand_of(factors[at], tensors[at], call));
  }
  const Orderer orderer(call, equation.result);
  const double own = orderer.dense_multiplications(product);
  Order order{own + multiplications_behind(product.operands), {product}};
  const Rehearsal& rehearsal = call.rehearsal();
  if (rehearsal.coefficients && (own >= kWorthChecking || rehearsal.has_coefficients) &&
      std::ranges::any_of(product.operands,
                          [&](const auto& each) { return orderer.has_coefficients(each); })) {
    Order best = orderer.best(product, 0);
    order =
        best.multiplications < order.multiplications - kClearGain * own ? std::move(best) : order;
  }
  std::vector<Value> terms;
  for (auto& term : order.terms) {
    terms.push_back(std::visit([&](auto& each) { return orderer.build(each); }, term));
  }
  Value total = terms[0];
  for (const Value term : std::span(terms).subspan(1)) {
    const Shape shape = call.guards().resolve(shape_of(equation.result, extents));
    total = broadcast(total, shape) + broadcast(term, shape);
  }
  for (Memory* memory : order.bypassed) {
    memory->bypassed = true;
  }
  call.note_network(total, std::make_shared<const Network>(
                               Network{std::move(product.operands), equation.result, extents,
                                       /*is_sum=*/false, order.multiplications}));
  return total;
}

void note_sum(Call& call, Value total) {
  if (!call.rehearsal().has_coefficients || call.operands().size() != 2) {
    return;
  }
  const Shape shape = total.shape();
  Network sum = along_axes_of(total);
  sum.is_sum = true;
  for (const TensorRef& tensor : call.operands()) {
    const Value value = call.elements(*tensor);
    if (value.shape() != shape || value.dtype() != total.dtype()) {
      return;
    }
    sum.operands.push_back(operand_of({value, sum.result}, tensor, call));
  }
  sum.multiplications = multiplications_behind(sum.operands);
  if (sum.multiplications > 0) {
    call.note_network(total, std::make_shared<const Network>(std::move(sum)));
  }
}

void note_scaling(Call& call, Value product, Value a, Value b) {
  const size_t at = a.shape().empty() ? 1 : 0;
  const Value scale = at == 0 ? b : a;
  if (!scale.shape().empty() || product.shape().size() < 3 || call.dtype() != product.dtype() ||
      call.tensor(at)->memory->buffer < 0 || call.tensor(at)->memory->dtype != product.dtype()) {
    return;
  }
  Network network = along_axes_of(product);
  network.operands = {{{at == 0 ? a : b, network.result}, call.tensor(at)}, {{scale, {}}}};
  call.note_network(product, std::make_shared<const Network>(std::move(network)));
}

}  // namespace jitfuse::aten
