#include "store/cluster/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

bool address_split(const char *text, Endpoint *endpoint) {
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
    char *end = NULL;
    unsigned long port = strtoul(digits, &end, 10);
    if (end == digits || port > UINT16_MAX || (*end && strcmp(end, "/") != 0)) return false;
    *endpoint = (Endpoint){0};
    int bracket = *text == '[';
    if (colon && colon - text > 2 * bracket)
        snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)(colon - text) - 2 * bracket, text + bracket);
    snprintf(endpoint->port, sizeof endpoint->port, "%lu", port);
    return true;
}

static int look_up(Endpoint *endpoint, const char *host, const char *port, int flags) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags}, *found = NULL;
    int failure = getaddrinfo(host, port, &wanted, &found);
    if (failure) return failure;
    memcpy(&endpoint->address, found->ai_addr, endpoint->address_bytes = found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

ll_status address_resolve(const char *flag, const char *text, Endpoint *endpoint, ll_error *error) {
    const char *scheme = strstr(text, "://");
    if (!address_split(scheme ? scheme + 3 : text, endpoint))
        return ll_fail(error, LL_INVALID, "%s is '%s'; expected HOST:PORT or PORT", flag ? flag : "an address", text);
    if (!*endpoint->host) snprintf(endpoint->host, sizeof endpoint->host, "127.0.0.1");
    int failure = look_up(endpoint, endpoint->host, endpoint->port, flag ? 0 : AI_NUMERICHOST);
    return failure ? ll_fail(error, LL_INVALID, "%s: cannot find the host '%s': %s", flag ? flag : text, endpoint->host,
                             gai_strerror(failure))
                   : LL_OK;
}

int address_listen(Endpoint *endpoint, int backlog) {
    struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    if (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
        !bind(fd, address, endpoint->address_bytes) && !listen(fd, backlog) &&
        !getsockname(fd, address, &endpoint->address_bytes)) {
        getnameinfo(address, endpoint->address_bytes, NULL, 0, endpoint->port, sizeof endpoint->port, NI_NUMERICSERV);
        return fd;
    }
    int failure = errno;
    close(fd);
    errno = failure;
    return -1;
}

void address_text(const Endpoint *endpoint, char text[ADDRESS_BYTES]) {
    char host[64] = "";
    getnameinfo((const struct sockaddr *)&endpoint->address, endpoint->address_bytes, host, sizeof host, NULL, 0,
                NI_NUMERICHOST);
    snprintf(text, ADDRESS_BYTES, endpoint->address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, endpoint->port);
}

static const struct in6_addr *version_6(const Endpoint *endpoint) {
    return endpoint->address.ss_family == AF_INET6 ? &((const struct sockaddr_in6 *)&endpoint->address)->sin6_addr
                                                   : NULL;
}

static uint32_t version_4(const Endpoint *endpoint) {
    return ntohl(((const struct sockaddr_in *)&endpoint->address)->sin_addr.s_addr);
}

bool address_is_loopback(const Endpoint *endpoint) {
    const struct in6_addr *long_form = version_6(endpoint);
    return long_form ? IN6_IS_ADDR_LOOPBACK(long_form) : version_4(endpoint) >> 24 == IN_LOOPBACKNET;
}

bool address_is_any(const Endpoint *endpoint) {
    const struct in6_addr *long_form = version_6(endpoint);
    return long_form ? IN6_IS_ADDR_UNSPECIFIED(long_form) : version_4(endpoint) == INADDR_ANY;
}

bool address_names_loopback(const char *host) {
    Endpoint endpoint = {0};
    return !strcmp(host, "localhost") ||
           (!look_up(&endpoint, host, "0", AI_NUMERICHOST) && address_is_loopback(&endpoint));
}
