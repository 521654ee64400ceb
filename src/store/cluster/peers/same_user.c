#include "store/cluster/peers/same_user.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in short_form;
    struct sockaddr_in6 long_form;
} Address;

static void copy_end(const Address *address, __be32 host[4], __be16 *port) {
    bool is_long = address->any.sa_family == AF_INET6;
    *port = is_long ? address->long_form.sin6_port : address->short_form.sin_port;
    if (is_long)
        memcpy(host, &address->long_form.sin6_addr, sizeof address->long_form.sin6_addr);
    else
        *host = address->short_form.sin_addr.s_addr;
}

int check_same_user(int fd, bool *is_ours) {
    *is_ours = false;
    Address near = {0}, far = {0};
    if (getsockname(fd, &near.any, &(socklen_t){sizeof near}) < 0 ||
        getpeername(fd, &far.any, &(socklen_t){sizeof far}) < 0)
        return errno;
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                  {(__u8)far.any.sa_family, IPPROTO_TCP, .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    copy_end(&far, question.body.id.idiag_src, &question.body.id.idiag_sport);
    copy_end(&near, question.body.id.idiag_dst, &question.body.id.idiag_dport);
    struct {
        struct nlmsghdr head;
        union {
            struct inet_diag_msg found;
            struct nlmsgerr refusal;
        };
    } answer = {0};
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0) return errno;
    /* The kernel has answered by the time that send returns. */
    int failure =
        send(kernel, &question, sizeof question, 0) < 0 || recv(kernel, &answer, sizeof answer, 0) < 0 ? errno : 0;
    close(kernel);
    if (failure) return failure;
    if (answer.head.nlmsg_type != SOCK_DIAG_BY_FAMILY) return answer.refusal.error ? -answer.refusal.error : EPROTO;
    /* A closed socket passes for root's, and a listener on its port is given in place of one that has gone. */
    *is_ours =
        answer.found.idiag_state == TCP_ESTABLISHED && answer.found.idiag_inode && answer.found.idiag_uid == geteuid();
    return 0;
}
