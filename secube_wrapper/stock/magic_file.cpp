#include "magic_file.hpp"

#include <thread>

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

namespace secube::stock {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t boot_mode_reset = 4, ready = 1;
constexpr std::size_t header_size = 16, token_size = 4, length_offset = 4, token_offset = 6;
constexpr std::size_t discovery_block = 15;

std::string reason() {
    return std::generic_category().message(errno);
}

std::size_t prefix_size(std::size_t block) {
    return block == 0 ? header_size : token_size;
}

} // namespace

void system_random(std::uint8_t *out, std::size_t size) {
    if (getentropy(out, size) != 0)
        throw Failure("the system gives no random numbers (" + reason() + "); allow the getrandom call");
}

MagicFile::MagicFile(const std::string &mount, std::chrono::milliseconds timeout, Random random)
    : mount_(mount), path_(mount + "/.se3magic"), timeout_(timeout), random_(random) {
    if (mount.empty())
        throw Failure("the token's mount point is empty; name the folder where its card is mounted");
    const bool created = open_and_lock();
    try {
        if (discover())
            return;
        bind();
        if (!discover())
            throw Failure("no SEcube token answers at " + mount_ +
                          "; plug it in, mount its card there, or see `rvtee device list`");
    } catch (const Failure &) {
        if (created)
            unlink(path_.c_str());
        throw;
    }
}

// True if it made the file.
bool MagicFile::open_and_lock() {
    constexpr int how = O_RDWR | O_SYNC | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY;
    int number = open(path_.c_str(), how | O_CREAT | O_EXCL, 0600);
    const bool created = number >= 0;
    if (!created && errno == EEXIST)
        number = open(path_.c_str(), how);
    if (number < 0)
        throw Failure("cannot open " + path_ + " (" + reason() +
                      "); plug the token in, and mount its card there so that this user may write");
    file_.reset(number);

    // Held by the open file, so it also keeps out a second user in this process. The vendor's lock meets it.
    struct flock whole {};
    whole.l_type = F_WRLCK;
    // The bridge of a program that has just ended may still be deleting its keys.
    for (auto pause = 1ms; pause < 500ms && fcntl(number, F_OFD_SETLK, &whole) != 0; pause *= 2)
        std::this_thread::sleep_for(pause);
    if (fcntl(number, F_OFD_SETLK, &whole) != 0)
        throw Failure(errno == EAGAIN || errno == EACCES
                          ? "the token at " + mount_ +
                                " is in use; end the program that holds it, and try again"
                          : "cannot lock " + path_ + " (" + reason() + "); mount the token's card directly");

    // Through the page cache, a read would return our own request.
    struct stat status {};
    if (fstat(number, &status) == 0 && S_ISREG(status.st_mode) && fcntl(number, F_SETFL, O_DIRECT) == 0)
        return created;
    if (created)
        unlink(path_.c_str());
    throw Failure("no SEcube token answers at " + mount_ +
                  ", which allows no direct I/O; see `rvtee device list`");
}

bool MagicFile::discover() {
    constexpr std::size_t half = magic.size() / 2;
    const std::uint8_t *found = block(discovery_block);
    return read_blocks(discovery_block, 1) && std::equal(magic.begin() + half, magic.end(), found) &&
           std::equal(magic.begin(), magic.begin() + half, found + half);
}

void MagicFile::bind() {
    for (std::size_t index = 0; index < block_count; index++) {
        for (std::size_t offset = 0; offset < block_size; offset += magic.size())
            std::copy(magic.begin(), magic.end(), block(index) + offset);
        block(index)[block_size - 1] = static_cast<std::uint8_t>(index);
    }
    write_blocks(block_count);
}

MagicFile::Serial MagicFile::serial() {
    if (!discover())
        fail("has been reset; connect again");
    Serial serial;
    std::copy_n(block(discovery_block) + magic.size(), serial.size(), serial.begin());
    return serial;
}

void MagicFile::abandon() {
    file_.reset();
    failure_ = "the token was closed; open it again";
}

Response MagicFile::exchange(std::uint16_t command, View payload, std::uint16_t flags) {
    if (!failure_.empty())
        throw Failure(failure_);
    if (command == boot_mode_reset || payload.size > max_payload)
        throw Refusal(bad_parameter, "the request is too long, or would disable the token's firmware");
    std::uint8_t drawn[token_size];
    random_(drawn, sizeof drawn);
    const std::uint32_t token = load32(drawn);
    send(command, payload, flags, token);
    await_response();
    // A token that was still busy for a host that has crashed drops our first request.
    if (!answered_ && load32(block(0) + token_offset) != token) {
        send(command, payload, flags, token);
        await_response();
    }
    answered_ = true;
    return receive(token);
}

void MagicFile::send(std::uint16_t command, View payload, std::uint16_t flags, std::uint32_t token) {
    std::size_t count = 0, length = 0;
    for (std::size_t done = 0; count == 0 || done < payload.size; count++) {
        const std::size_t prefix = prefix_size(count),
                          part = std::min(payload.size - done, block_size - prefix);
        std::fill_n(block(count), block_size, 0);
        store32(block(count) + (count == 0 ? token_offset : 0), token + static_cast<std::uint32_t>(count));
        std::copy_n(payload.data + done, part, block(count) + prefix);
        done += part;
        length += prefix + part;
    }
    store16(block(0), command);
    store16(block(0) + 2, flags);
    store16(block(0) + length_offset, length);
    write_blocks(count);
}

// As in wait_for, a pause of the whole machine is charged as one slice.
void MagicFile::await_response() {
    using Clock = std::chrono::steady_clock;
    Clock::duration left = timeout_;
    for (auto pause = 50us; left.count() > 0; pause = std::min<decltype(pause)>(pause * 2, 1ms)) {
        const auto started = Clock::now();
        if (!read_blocks(0, 1))
            fail("has been reset; connect again");
        if (load16(block(0)) == ready)
            return;
        std::this_thread::sleep_for(pause);
        left -= std::min<Clock::duration>(Clock::now() - started, 100ms);
    }
    fail("does not answer; unplug it, plug it in and mount it again");
}

Response MagicFile::receive(std::uint32_t token) {
    const std::size_t length = load16(block(0) + length_offset),
                      count = (length + block_size - 1) / block_size;
    bool sound =
        length >= header_size && count <= discovery_block && (count == 1 || read_blocks(1, count - 1));
    Response response{load16(block(0) + 2), {}};
    for (std::size_t index = 0; sound && index < count; index++) {
        const std::size_t used = std::min(length - index * block_size, block_size);
        const std::uint32_t found = load32(block(index) + (index == 0 ? token_offset : 0));
        sound = used >= prefix_size(index) && found == token + static_cast<std::uint32_t>(index);
        if (sound)
            response.payload.insert(response.payload.end(), block(index) + prefix_size(index),
                                    block(index) + used);
    }
    explicit_bzero(block(0), std::min(count, block_count) * block_size);
    if (!sound)
        fail("gave a garbled answer, or another program's; unplug it, plug it in and mount it again");
    return response;
}

std::uint8_t *MagicFile::block(std::size_t index) {
    return blocks_->bytes + index * block_size;
}

void MagicFile::write_blocks(std::size_t count) {
    const std::size_t size = count * block_size;
    const ssize_t written = TEMP_FAILURE_RETRY(pwrite(file_.get(), block(0), size, 0));
    explicit_bzero(block(0), size);
    if (written >= 0)
        errno = ENOSPC;
    if (written != static_cast<ssize_t>(size))
        fail_in_transfer();
}

// False if the file is too short.
bool MagicFile::read_blocks(std::size_t first, std::size_t count) {
    const std::size_t size = count * block_size;
    const auto offset = static_cast<off_t>(first * block_size);
    const ssize_t got = TEMP_FAILURE_RETRY(pread(file_.get(), block(first), size, offset));
    if (got < 0)
        fail_in_transfer();
    return got == static_cast<ssize_t>(size);
}

void MagicFile::fail(const std::string &problem) {
    failure_ = "the token at " + mount_ + " " + problem;
    throw Failure(failure_);
}

void MagicFile::fail_in_transfer() {
    if (errno == ENOSPC)
        fail("has a full card; free 8 KiB on it");
    fail("was unplugged or has failed (" + reason() + "); plug it in, mount it and connect again");
}

} // namespace secube::stock
