/* Many small allocations that end together. A zeroed struct is an empty arena. */
#pragma once

#include "dimserve/base/util.h"

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
};

void arena_grow(struct arena *arena, size_t size);

/* Uninitialised, aligned for a pointer, and never moved. */
static inline void *arena_alloc(struct arena *arena, size_t size)
{
    size = (size + 7) & ~(size_t)7;
    if (!arena->next || arena->left < size)
        arena_grow(arena, size);
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

static inline struct str arena_copy(struct arena *arena, struct str text)
{
    return (struct str){memcpy(arena_alloc(arena, text.len), text.data, text.len), text.len};
}

/* Ends every allocation but keeps one block for the next use. */
void arena_reset(struct arena *arena);
void arena_free(struct arena *arena);
