// What kv and coin share: getting their input into memory, and taking it apart.
#pragma once

#include "ting.h"

#define PAGE_BYTES 65536

// The linker puts this after the stack and the data. All memory from here on is free.
extern uint8_t __heap_base[];

typedef struct {
    uint8_t *at;
    uint32_t length;
} Bytes;

static inline void require(int condition) {
    if (!condition) __builtin_trap();
}

// How many bytes of memory there are from `at` on.
static inline uint32_t room(const uint8_t *at) {
    return __builtin_wasm_memory_size(0) * PAGE_BYTES - (uintptr_t)at;
}

// Grows the memory until `length` bytes fit at `at`.
static inline void make_room(const uint8_t *at, uint64_t length) {
    if (length <= room(at)) return;
    uint32_t pages = (length - room(at) + PAGE_BYTES - 1) / PAGE_BYTES;
    require(__builtin_wasm_memory_grow(0, pages) != (uintptr_t)-1);
}

// Copies the whole input to `to`, which is free memory.
static inline Bytes load_input(uint8_t *to) {
    uint32_t first = room(to);
    uint32_t length = ting_input(to, first, 0);
    if (length > first) {
        make_room(to, length);
        ting_input(to + first, length - first, first);
    }
    return (Bytes){to, length};
}

// Each of these removes something from the front of `rest`, and traps if it is not all there.

static inline uint8_t *take(Bytes *rest, uint32_t length) {
    require(length <= rest->length);
    uint8_t *taken = rest->at;
    rest->at += length;
    rest->length -= length;
    return taken;
}

static inline uint32_t take_u32(Bytes *rest) {
    uint32_t number;
    __builtin_memcpy(&number, take(rest, sizeof number), sizeof number);
    return number;
}

static inline uint64_t take_u64(Bytes *rest) {
    uint64_t number;
    __builtin_memcpy(&number, take(rest, sizeof number), sizeof number);
    return number;
}

static inline Bytes take_bytes(Bytes *rest) {
    uint32_t length = take_u32(rest);
    return (Bytes){take(rest, length), length};
}
