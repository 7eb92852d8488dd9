#include <utility>

#include "harness/formats/checkpoint.h"
#include "harness/formats/pickle/length.h"
#include "harness/formats/pickle/literal.h"
#include "harness/formats/pickle/object.h"

namespace ckptcheck::pickle {
namespace {

using Kind = Object::Kind;
using U8 = std::uint8_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U64 kLongestShortString = 4096;
constexpr std::size_t kFalse = 256;          // after the numbers of one byte
constexpr U64 kLongestUnmeasured = 500'000;  // instructions

// One spelling for what moved between releases of Python and NumPy.
std::string global_name(std::string module, const std::string& name) {
  if (module == "__builtin__") module = "builtins";
  if (module == "copy_reg") module = "copyreg";
  if (module == "pathlib._local") module = "pathlib";
  if (module.starts_with("numpy.core")) module.insert(6, "_");
  // Protocol 2 gives these their names from Python 2.
  if (module == "builtins" && name == "long") return "builtins.int";
  if (module == "builtins" && name == "unicode") return "builtins.str";
  if (module == "builtins" && name == "xrange") return "builtins.range";
  return module + "." + name;
}

// Pickle's stack machine. An instruction that would run code records what it would have run.
class Unpickler {
 public:
  Unpickler(const Region& file, U64 offset) : in_(file, offset, "the pickle") { pickle_.file = file; }

  Pickle run() {
    const Cursor start = in_;
    for (;; ++instructions_) {
      if (instructions_ == kLongestUnmeasured) require_bounded_length(start);
      at_ = in_.position();
      const auto code = in_.number<U8>();
      if (code == '.') break;
      if (!push_literal(code) && !build_container(code) && !record_call(code) && !move(code))
        fail(fmt::format("{:#04x} is not an instruction", code));
    }
    pickle_.root = &pop();
    if (!stack_.empty() || !marks_.empty()) fail("it stops with objects left over");
    pickle_.end = in_.position();
    return std::move(pickle_);
  }

 private:
  bool push_literal(U8 code) {
    switch (code) {
      case 'N':
        return scalar({});
      case 0x88:
        return scalar(true);
      case 0x89:
        return small(kFalse);
      case 'K':
        return small(in_.number<U8>());
      case 'M':
        return scalar(in_.number<std::uint16_t>());
      case 'J':
        return scalar(in_.number<std::int32_t>());
      case 0x8a:
        return scalar(valid(binary_integer(in_.take(in_.number<U8>()))));
      case 0x8b:
        return scalar(valid(binary_integer(in_.take(std::min<U64>(in_.number<U32>(), kLongestInteger + 1)))));
      case 'I':
      case 'L':
        return scalar(valid(decimal_integer(in_.line())));
      case 'G':
        return scalar(in_.number<double>(std::endian::big));
      case 'F':
        return scalar(valid(decimal_float(in_.line())));
      case 0x8c:
        return text(in_.number<U8>());
      case 'X':
        return text(in_.number<U32>());
      case 0x8d:
        return text(in_.number<U64>());
      case 'V':
        return scalar(valid(escaped_string(in_.line())));
      case 'C':
        return in_file(Kind::kBytes, in_.number<U8>());
      case 'B':
        return in_file(Kind::kBytes, in_.number<U32>());
      case 0x8e:
      case 0x96:
        in_file(Kind::kBytes, in_.number<U64>());
        top().is_mutable = code == 0x96;
        return true;
      case 'U':
        return old_string(in_.number<U8>());
      case 'T':
        return old_string(in_.number<U32>());
      case 'S':
        return push({.kind = Kind::kBytes, .value = valid(quoted_bytes(in_.line()))});
      case 0x97:
        throw UnreadFormat(in_.region().name, "a pickle whose buffers were sent apart from it");
      default:
        return false;
    }
  }

  bool build_container(U8 code) {
    switch (code) {
      case ')':
      case ']':
        return push({.kind = Kind::kList, .is_mutable = code == ']'});
      case '}':
        return push({.kind = Kind::kDict});
      case 0x8f:
        return push({.kind = Kind::kSet, .is_mutable = true});
      case 't':
      case 'l':
        return push({.kind = Kind::kList, .is_mutable = code == 'l', .items = pop_marked()});
      case 0x85:
      case 0x86:
      case 0x87:
        return push({.kind = Kind::kList, .items = pop_last(code - 0x84)});
      case 0x91:
        return push({.kind = Kind::kSet, .items = pop_marked()});
      case 'd': {
        const auto pairs = pop_marked();
        return push({.kind = Kind::kDict}) && set_items(pairs);
      }
      case 'a':
        return append(pop_last(1));
      case 'e':
      case 0x90:
        return append(pop_marked());
      case 's':
        return set_items(pop_last(2));
      case 'u':
        return set_items(pop_marked());
      default:
        return false;
    }
  }

  bool record_call(U8 code) {
    switch (code) {
      case 'c':
        return global_from_lines();
      case 0x93: {
        const auto names = pop_last(2);
        if (!names[0]->is_string() || !names[1]->is_string()) fail("a global's name is not a string");
        return global(global_name(names[0]->string(), names[1]->string()));
      }
      case 0x82:
        return global(fmt::format("extension.{}", in_.number<U8>()));
      case 0x83:
        return global(fmt::format("extension.{}", in_.number<std::uint16_t>()));
      case 0x84:
        return global(fmt::format("extension.{}", in_.number<U32>()));
      case 'R':
      case 0x81: {
        const auto parts = pop_last(2);
        return call(*parts[0], *parts[1], code == 0x81);
      }
      case 0x92: {
        const auto parts = pop_last(3);
        count_copy(*parts[1]);
        auto arguments = parts[1]->items;
        arguments.push_back(parts[2]);
        return call(*parts[0], tuple(arguments), true);
      }
      case 'i': {
        const Object& arguments = tuple(pop_marked());
        return global_from_lines() && call(pop(), arguments, true);
      }
      case 'o': {
        const auto parts = pop_marked();
        if (parts.empty()) fail("an object has no class");
        return call(*parts[0], tuple({parts.begin() + 1, parts.end()}), true);
      }
      case 'b': {
        const Object& state = pop();
        if (top().kind != Kind::kCall || top().state != nullptr)
          fail("state is given to something that takes none");
        top().state = &state;
        return true;
      }
      case 'P':
        return scalar(in_.line()) && push({.kind = Kind::kPersistent, .arguments = &pop()});
      case 'Q':
        return push({.kind = Kind::kPersistent, .arguments = &pop()});
      default:
        return false;
    }
  }

  bool move(U8 code) {
    switch (code) {
      case 0x80:
        if (const auto protocol = in_.number<U8>(); protocol > 5)
          fail(fmt::format("there is no protocol {}", protocol));
        break;
      case 0x95:
        in_.skip(8);
        break;  // frames only help a reader to buffer
      case 0x98:
        break;
      case '(':
        marks_.push_back(stack_.size());
        break;
      case '0':
        if (!marks_.empty() && marks_.back() == stack_.size()) {
          marks_.pop_back();
        } else {
          pop();
        }
        break;
      case '1':
        pop_marked();
        break;
      case '2':
        stack_.push_back(&top());
        break;
      case 'q':
        remember(in_.number<U8>());
        break;
      case 'r':
        remember(in_.number<U32>());
        break;
      case 'p':
        remember(index_from_line());
        break;
      case 0x94:
        remember(remembered_);
        break;
      case 'h':
        recall(in_.number<U8>());
        break;
      case 'j':
        recall(in_.number<U32>());
        break;
      case 'g':
        recall(index_from_line());
        break;
      default:
        return false;
    }
    return true;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    in_.region().fail(at_, fmt::format("the pickle is corrupt: {}", cause));
  }

  template <typename T>
  T valid(std::optional<T> literal) const {
    if (!literal) fail("a number or a string is misspelt, or too long");
    return std::move(*literal);
  }

  Object& keep(Object object) { return pickle_.objects.emplace_back(std::move(object)); }

  // What a pickler gives to be copied is fresh, or a short tuple that it uses again.
  void count_copy(const Object& container) {
    constexpr std::size_t kShort = 16;
    const std::size_t size = container.items.size() + container.entries.size();
    if (size > kShort) copied_ += size;
    if (copied_ > instructions_ + kLongestUnmeasured)
      in_.region().fail(at_, "the pickle's shared references multiply into more items than our limit");
  }

  const Object& tuple(std::vector<const Object*> items) {
    return keep({.kind = Kind::kList, .items = std::move(items)});
  }

  bool push(Object object) {
    stack_.push_back(&keep(std::move(object)));
    return true;
  }

  bool scalar(Value value) { return push({.value = std::move(value)}); }

  // Most objects of a state dict are these, and one of each is enough.
  bool small(std::size_t number) {
    Object*& object = small_.at(number);
    if (object == nullptr) object = &keep({.value = number == kFalse ? Value(false) : Value(number)});
    stack_.push_back(object);
    return true;
  }

  bool in_file(Kind kind, U64 size) {
    in_.skip(size);
    return push({.kind = kind, .offset = in_.position() - size, .size = size});
  }

  bool text(U64 size) {
    return size > kLongestShortString ? in_file(Kind::kLongString, size) : scalar(in_.take(size));
  }

  // Python 2's str serves as both a string and bytes.
  bool old_string(U64 size) {
    return size > kLongestShortString ? in_file(Kind::kBytes, size)
                                      : push({.kind = Kind::kBytes, .value = in_.take(size)});
  }

  bool global(const std::string& name) {
    if (name.starts_with("joblib.numpy_pickle")) throw UnreadFormat(in_.region().name, "a joblib file");
    return push({.kind = Kind::kGlobal, .value = name});
  }

  bool global_from_lines() {
    const std::string module = in_.line();
    return global(global_name(module, in_.line()));
  }

  bool call(const Object& callee, const Object& arguments, bool is_new) {
    if (arguments.kind != Kind::kList) fail("arguments are not a tuple");
    // Before protocol 2, an object is made from its class, a built-in base, and what that base holds.
    const bool old = callee.kind == Kind::kGlobal && callee.name() == "copyreg._reconstructor" &&
                     arguments.items.size() == 3;
    if (!old)
      return push({.kind = Kind::kCall, .is_new = is_new, .callee = &callee, .arguments = &arguments});
    const Object& base = arguments.at(2);
    count_copy(base);
    const bool container = base.is_none() || base.kind == Kind::kList || base.kind == Kind::kDict;
    return push({.kind = Kind::kCall,
                 .is_new = true,
                 .items = base.items,
                 .entries = base.entries,
                 .callee = arguments.items[0],
                 .arguments = container ? &tuple({}) : &tuple({&base})});
  }

  bool append(const std::vector<const Object*>& items) {
    Object& target = top();
    if (target.kind != Kind::kList && target.kind != Kind::kSet && target.kind != Kind::kCall)
      fail("items are added to something that is not a list");
    target.items.insert(target.items.end(), items.begin(), items.end());
    return true;
  }

  bool set_items(const std::vector<const Object*>& pairs) {
    Object& target = top();
    if ((target.kind != Kind::kDict && target.kind != Kind::kCall) || pairs.size() % 2 != 0)
      fail("entries are added to something that is not a dict");
    for (std::size_t i = 0; i < pairs.size(); i += 2) target.entries.emplace_back(pairs[i], pairs[i + 1]);
    return true;
  }

  U64 index_from_line() {
    const Value index = valid(decimal_integer(in_.line()));
    if (index.as<std::int64_t>() == nullptr) fail("an object's number is too large");
    return *index.as<std::int64_t>();
  }

  // Picklers number their objects densely, so no number can be far beyond their count.
  void remember(U64 index) {
    constexpr U64 kSlack = 65536;
    if (index > remembered_ + kSlack) fail(fmt::format("it numbers an object {}", index));
    if (index >= memo_.size()) memo_.resize(index + 1);
    if (std::exchange(memo_[index], &top()) == nullptr) ++remembered_;
  }

  void recall(U64 index) {
    if (index >= memo_.size() || memo_[index] == nullptr)
      fail(fmt::format("it refers to object {}, which it has not made", index));
    stack_.push_back(memo_[index]);
  }

  void require(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count)
      fail("an instruction lacks its operands");
  }

  Object& top() const {
    require(1);
    return *stack_.back();
  }

  Object& pop() {
    Object& object = top();
    stack_.pop_back();
    return object;
  }

  std::vector<const Object*> pop_last(std::size_t count) {
    require(count);
    std::vector<const Object*> objects(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return objects;
  }

  std::vector<const Object*> pop_marked() {
    if (marks_.empty()) fail("an instruction lacks its mark");
    auto objects = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return objects;
  }

  Cursor in_;
  U64 at_ = 0;  // of the current instruction
  U64 instructions_ = 0, copied_ = 0;
  Pickle pickle_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Object*> memo_;
  U64 remembered_ = 0;
  std::array<Object*, kFalse + 1> small_{};
};

}  // namespace

Pickle parse(const Region& file, std::uint64_t offset) { return Unpickler(file, offset).run(); }

}  // namespace ckptcheck::pickle
