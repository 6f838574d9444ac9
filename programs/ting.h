// The host functions, for programs written in C. docs/programs.md describes each.
#pragma once

#include <stdint.h>

#define TING_IMPORT(name) __attribute__((import_module("ting"), import_name(#name))) ting_##name
#define TING_EXPORT(name) __attribute__((export_name(#name))) void name(void)

// All that is left of a limit, as an allowance.
#define TING_ALL UINT64_MAX

uint32_t TING_IMPORT(input)(void *to, uint32_t capacity, uint32_t offset);
void TING_IMPORT(output)(const void *bytes, uint32_t length);

int64_t TING_IMPORT(read)(const void *key, uint32_t key_length, void *to, uint32_t capacity,
                          uint32_t offset);
int64_t TING_IMPORT(length)(const void *key, uint32_t key_length);
void TING_IMPORT(write)(const void *key, uint32_t key_length, const void *value, uint32_t length);
void TING_IMPORT(delete)(const void *key, uint32_t key_length);
void TING_IMPORT(emit)(const void *payload, uint32_t length);

uint32_t TING_IMPORT(call)(const uint8_t program[32], const void *input, uint32_t length,
                           uint64_t compute, uint64_t state);
uint32_t TING_IMPORT(deploy)(const void *code, uint32_t code_length, const uint8_t salt[32],
                             const void *init, uint32_t init_length, uint64_t compute,
                             uint64_t state, uint8_t id[32]);
uint32_t TING_IMPORT(returned)(void *to, uint32_t capacity, uint32_t offset);

void TING_IMPORT(own_id)(uint8_t to[32]);
uint32_t TING_IMPORT(caller)(uint8_t to[32]);
uint64_t TING_IMPORT(compute_limit)(void);
uint64_t TING_IMPORT(state_limit)(void);
uint64_t TING_IMPORT(compute_left)(void);
uint64_t TING_IMPORT(state_left)(void);

uint64_t TING_IMPORT(height)(void);
uint64_t TING_IMPORT(time_ms)(void);
uint32_t TING_IMPORT(producer_data)(void *to, uint32_t capacity, uint32_t offset);
void TING_IMPORT(chain_id)(uint8_t to[32]);

void TING_IMPORT(blake3)(const void *bytes, uint32_t length, uint8_t to[32]);
uint32_t TING_IMPORT(ed25519_verify)(const uint8_t key[32], const uint8_t signature[64],
                                     const void *message, uint32_t length);
