#include "store/cluster/peers/channel.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    READ_BYTES = 16 << 10,
    TLS_READ_AHEAD_BYTES = 256 << 10,
    LEAST_SPLICED_BYTES = 32 << 10, /* less is quicker to copy */
    MOST_RUNS = 256,                /* in one system call */
    WAKING_BYTES = 512 << 10,
    TURN_NS = 50000000,
};
static const char NO_MEMORY[] = "out of memory";

void channel_open(Channel *channel, int fd, SSL_CTX *tls, bool dialled, bool for_values, const Cache *cache) {
    *channel = (Channel){.fd = fd, .cache = cache};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!tls) return;
    if (!(channel->tls = SSL_new(tls)) || !SSL_set_fd(channel->tls, fd)) {
        channel->failure = NO_MEMORY;
        return;
    }
    (dialled ? SSL_set_connect_state : SSL_set_accept_state)(channel->tls);
    SSL_set_read_ahead(channel->tls, 1);
    if (for_values) SSL_set_default_read_buffer_len(channel->tls, TLS_READ_AHEAD_BYTES);
}

void channel_close(Channel *channel) {
    SSL_free(channel->tls);
    close(channel->fd);
    store_buffer_free(&channel->input);
    store_buffer_free(&channel->output);
    store_buffer_free(&channel->runs);
}

static const char *system_reason(int number) {
    return number == ECONNREFUSED                            ? "the connection was refused"
           : number == EHOSTUNREACH || number == ENETUNREACH ? "there is no route to it"
                                                             : "the connection was closed";
}

static size_t move_tls(Channel *channel, const struct iovec *run, bool sends) {
    size_t moved = 0;
    ERR_clear_error();
    errno = 0;
    if (sends ? SSL_write_ex(channel->tls, run->iov_base, run->iov_len, &moved)
              : SSL_read_ex(channel->tls, run->iov_base, run->iov_len, &moved))
        return moved;
    int number = errno, reason = SSL_get_error(channel->tls, 0);
    if (reason == SSL_ERROR_WANT_WRITE)
        channel->needs_room = true;
    else if (reason != SSL_ERROR_WANT_READ)
        channel->failure = reason == SSL_ERROR_SSL ? tls_reason(channel->tls) : system_reason(number);
    return 0;
}

/* Gives the bytes moved: 0 if the channel has to wait, or has failed. */
static size_t move(Channel *channel, struct iovec *runs, size_t count, bool sends) {
    if (channel->failure) return 0;
    if (channel->tls) return move_tls(channel, runs, sends);
    struct msghdr message = {.msg_iov = runs, .msg_iovlen = count};
    off_t offset = (off_t)((uintptr_t)runs->iov_base - (uintptr_t)channel->cache->pool);
    bool splices = (uint64_t)offset < channel->cache->mapped_bytes && runs->iov_len >= LEAST_SPLICED_BYTES;
    ssize_t moved = !sends    ? recvmsg(channel->fd, &message, 0)
                    : splices ? sendfile(channel->fd, channel->cache->pool_fd, &offset, runs->iov_len)
                              : sendmsg(channel->fd, &message, MSG_NOSIGNAL);
    if (moved > 0) return (size_t)moved;
    if (moved < 0 && (errno == EAGAIN || errno == EINTR))
        channel->needs_room |= sends;
    else
        channel->failure = system_reason(moved ? errno : 0);
    return 0;
}

bool channel_flush(Channel *channel) {
    StoreBuffer *output = &channel->output;
    if (output->failed) channel->failure = NO_MEMORY;
    for (size_t moved = 1; moved && channel->sent < output->bytes; channel->sent += moved)
        moved = move(channel, &(struct iovec){output->data + channel->sent, output->bytes - channel->sent}, 1, true);
    if (channel->sent < output->bytes) return false;
    store_buffer_clear(output);
    channel->sent = 0;
    return true;
}

bool channel_fill(Channel *channel) {
    StoreBuffer *input = &channel->input;
    if (channel->consumed == input->bytes)
        store_buffer_clear(input);
    else if (channel->consumed)
        memmove(input->data, input->data + channel->consumed, input->bytes -= channel->consumed);
    channel->consumed = 0;
    if (!store_buffer_reserve(input, READ_BYTES)) {
        channel->failure = NO_MEMORY;
        return false;
    }
    size_t moved =
        move(channel, &(struct iovec){input->data + input->bytes, input->capacity - input->bytes - 1}, 1, false);
    input->bytes += moved;
    return moved;
}

void channel_add_payload(Channel *channel, const Entry *entry, bool sends) {
    if (!channel->payload_bytes) {
        store_buffer_clear(&channel->runs);
        channel->next_run = 0;
    }
    struct iovec *runs = store_buffer_extend(&channel->runs, cache_runs(channel->cache, entry, NULL) * sizeof *runs);
    if (runs)
        cache_runs(channel->cache, entry, runs);
    else
        channel->failure = NO_MEMORY;
    channel->payload_bytes += entry->value_bytes;
    channel->sends_payload = sends;
}

static size_t receive_payload(Channel *channel, struct iovec *runs, size_t count) {
    const Cache *cache = channel->cache;
    for (size_t index = 0; index < (channel->tls ? 1 : count); index++)
        store_pages_prefault(cache->pool, cache->steps_mapped, (uint64_t)((char *)runs[index].iov_base - cache->pool),
                             runs[index].iov_len);
    size_t early = channel->input.bytes - channel->consumed; /* read along with the frame before it */
    if (!early) return move(channel, runs, count, false);
    if (early > runs->iov_len) early = runs->iov_len;
    memcpy(runs->iov_base, channel->input.data + channel->consumed, early);
    channel->consumed += early;
    return early;
}

static size_t move_payload(Channel *channel) {
    channel->needs_room = false;
    if (!channel_flush(channel) || channel->failure) return 0;
    struct iovec *run = (struct iovec *)channel->runs.data + channel->next_run;
    size_t left = channel->runs.bytes / sizeof *run - channel->next_run, count = 1;
    while (count < left && count < MOST_RUNS && run[count].iov_len < LEAST_SPLICED_BYTES) count++;
    size_t moved = channel->sends_payload ? move(channel, run, count, true) : receive_payload(channel, run, count);
    channel->payload_bytes -= moved;
    for (size_t rest = moved; rest; run++) {
        size_t part = rest < run->iov_len ? rest : run->iov_len;
        *run = (struct iovec){(char *)run->iov_base + part, run->iov_len - part};
        channel->next_run += !run->iov_len;
        rest -= part;
    }
    return moved;
}

/* Unless told to gather, the kernel sends each TLS record of 16 KiB alone, and wakes a receiver for each packet. */
static void gather(const Channel *channel, bool *gathering, bool wanted) {
    if (*gathering == wanted) return;
    *gathering = wanted;
    if (channel->sends_payload)
        setsockopt(channel->fd, IPPROTO_TCP, TCP_CORK, &(int){wanted}, sizeof(int));
    else
        setsockopt(channel->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){wanted ? WAKING_BYTES : 1}, sizeof(int));
}

void channel_pump(Channel *channel, int idle_ms) {
    bool gathering = false;
    for (uint64_t end_ns = monotonic_ns() + TURN_NS; channel->payload_bytes && !channel->failure;) {
        gather(channel, &gathering,
               channel->sends_payload ? channel->tls != NULL : channel->payload_bytes > 2 * WAKING_BYTES);
        if (move_payload(channel)) {
            if (monotonic_ns() < end_ns) continue;
            channel->needs_room = true; /* so that the loop comes straight back, even if TLS has read ahead */
            break;
        }
        if (poll(&(struct pollfd){channel->fd, channel->needs_room ? POLLOUT : POLLIN}, 1, idle_ms) <= 0) break;
    }
    gather(channel, &gathering, false);
}
