// kv: the development network's open store. Its input is a sequence of operations.

#include "reader.h"

enum { PUT = 1, DELETE, FILL, EMIT, CALL, TRAP, ADD, GET };

// A value up to this long is got with one read, wherever the input happens to end.
#define FIRST_READ_BYTES 4096

static void fill(Bytes key, uint32_t length, uint8_t byte, uint8_t *scratch) {
    make_room(scratch, length);
    __builtin_memset(scratch, byte, length);
    ting_write(key.at, key.length, scratch, length);
}

static void add(Bytes key, uint64_t amount) {
    uint64_t sum = 0;
    int64_t length = ting_read(key.at, key.length, &sum, sizeof sum, 0);
    require(length < 0 || length == sizeof sum);
    sum += amount;
    ting_write(key.at, key.length, &sum, sizeof sum);
}

static void get(Bytes key, uint8_t *scratch) {
    make_room(scratch, FIRST_READ_BYTES);
    int64_t length = ting_read(key.at, key.length, scratch, FIRST_READ_BYTES, 0);
    if (length > FIRST_READ_BYTES) {
        make_room(scratch, length);
        ting_read(key.at, key.length, scratch, length, 0);
    }
    if (length > 0) ting_output(scratch, length);
}

TING_EXPORT(call) {
    Bytes rest = load_input(__heap_base);
    uint8_t *scratch = rest.at + rest.length;
    while (rest.length > 0) {
        uint8_t tag = *take(&rest, 1);
        if (tag == CALL) {
            uint8_t *program = take(&rest, 32);
            Bytes input = take_bytes(&rest);
            ting_call(program, input.at, input.length, TING_ALL, TING_ALL);
            continue;
        }
        require(tag != TRAP);
        // Every other operation begins with bytes: a key, or the payload to emit.
        Bytes first = take_bytes(&rest);
        switch (tag) {
        case PUT: {
            Bytes value = take_bytes(&rest);
            ting_write(first.at, first.length, value.at, value.length);
            break;
        }
        case DELETE:
            ting_delete(first.at, first.length);
            break;
        case FILL: {
            uint32_t length = take_u32(&rest);
            fill(first, length, *take(&rest, 1), scratch);
            break;
        }
        case EMIT:
            ting_emit(first.at, first.length);
            break;
        case ADD:
            add(first, take_u64(&rest));
            break;
        case GET:
            get(first, scratch);
            break;
        default:
            __builtin_trap();
        }
    }
}
