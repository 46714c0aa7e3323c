executable('fixed-reply', 'fixed_reply.c', dependencies: microhttpd, build_by_default: false)
