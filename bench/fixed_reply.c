/* Answers every request with one prebuilt response, from libmicrohttpd with its default settings.
 * As in dimserve, the daemon has no thread and no timeouts, and an outer epoll loop runs it. */

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <microhttpd.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

static enum MHD_Result on_request(void *response, struct MHD_Connection *connection,
                                  const char *url __attribute__((unused)),
                                  const char *method __attribute__((unused)),
                                  const char *version __attribute__((unused)),
                                  const char *upload __attribute__((unused)), size_t *upload_size,
                                  void **begun)
{
    /* A response queued in the first call, before the request has ended, closes the connection. */
    if (!*begun || *upload_size) {
        *begun = response;
        *upload_size = 0;
        return MHD_YES;
    }
    return MHD_queue_response(connection, MHD_HTTP_OK, response);
}

static struct MHD_Daemon *start_daemon(uint16_t port, char *body)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_PERSISTENT);
    if (!response ||
        MHD_add_response_header(response, "Content-Type", "application/json") == MHD_NO)
        errx(1, "cannot build the response");

    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct MHD_Daemon *daemon =
        MHD_start_daemon(MHD_USE_EPOLL, port, NULL, NULL, on_request, response,
                         MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
    if (!daemon)
        errx(1, "cannot listen on port %d", port);
    return daemon;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: fixed-reply PORT BODY");
    struct MHD_Daemon *daemon = start_daemon((uint16_t)strtoul(argv[1], NULL, 10), argv[2]);

    int inner = MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int outer = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    if (outer < 0 || epoll_ctl(outer, EPOLL_CTL_ADD, inner, &event) < 0)
        err(1, "epoll");

    for (;;) {
        MHD_UNSIGNED_LONG_LONG wait_ms = 0;
        int timeout = MHD_get_timeout(daemon, &wait_ms) == MHD_YES ? (int)wait_ms : -1;
        if (epoll_wait(outer, &event, 1, timeout) < 0 && errno != EINTR)
            err(1, "epoll_wait");
        MHD_run(daemon);
    }
}
