#include "support/debug_stream.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cstring>
#include <iomanip>
#include <mutex>
#include <stdexcept>

namespace jitfuse {
namespace {

namespace fs = std::filesystem;

int open_for_this_process(const fs::path& file) {
  fs::path own = file;
  own.replace_extension(str(getpid(), file.extension().string()));
  return open(own.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

class Stream {
 public:
  static Stream& get() {
    static Stream& stream = *new Stream();  // threads may outlive static destructors
    return stream;
  }

  void direct(const fs::path& file, bool buffered) {
    const std::lock_guard lock(mutex_);
    flush();
    if (file != file_) {
      const int opened = file.empty() ? kClosed : open_for_this_process(file);
      if (!file.empty() && opened < 0) {
        throw std::invalid_argument(str("JITFUSE_DUMP_FILE is ", file,
                                        ", which cannot be written: ", std::strerror(errno)));
      }
      replace(opened);
      file_ = file;
    }
    buffered_ = buffered;
  }

  void write(const std::string& message) {
    constexpr size_t kBufferBytes = 1 << 20;
    const std::lock_guard lock(mutex_);
    pending_ += message;
    if (!buffered_ || pending_.size() >= kBufferBytes) {
      flush();
    }
  }

 private:
  static constexpr int kClosed = -1;

  Stream() {
    std::atexit([] { get().direct(get().file_, /*buffered=*/false); });
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                   [] {
                     get().pending_.clear();
                     get().replace(kClosed);
                     get().mutex_.unlock();
                   });
  }

  void replace(int descriptor) {
    if (descriptor_ != kClosed) {
      close(descriptor_);
    }
    descriptor_ = descriptor;
  }

  /// What the file does not take goes to stderr.
  void flush() {
    if (!pending_.empty() && !file_.empty() && descriptor_ == kClosed) {
      descriptor_ = open_for_this_process(file_);
    }
    std::string_view rest = pending_;
    for (const int target : {descriptor_, STDERR_FILENO}) {
      while (target != kClosed && !rest.empty()) {
        if (const ssize_t written = ::write(target, rest.data(), rest.size()); written > 0) {
          rest.remove_prefix(written);
        } else if (errno == EAGAIN) {
          pollfd ready{target, POLLOUT, 0};
          poll(&ready, 1, -1);
        } else if (errno != EINTR) {
          break;
        }
      }
    }
    pending_.clear();
  }

  std::mutex mutex_;
  fs::path file_;
  int descriptor_ = kClosed;
  bool buffered_ = false;
  std::string pending_;
};

}  // namespace

void direct_debug_stream(const fs::path& file, bool buffered) {
  Stream::get().direct(file, buffered);
}

void say(std::string_view heading, std::string_view text) {
  Stream::get().write(
      str("== jitfuse: ", heading, '\n', text, text.ends_with('\n') ? "\n" : "\n\n"));
}

std::string Stopwatch::text() const {
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  return str(std::fixed, std::setprecision(1), taken.count(), " ms");
}

}  // namespace jitfuse
