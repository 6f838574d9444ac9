// coin: balances by Ed25519 public key, fees, and the block reward.
//
// Coins come only from rewards and are never destroyed, so the balances sum to the supply. The
// supply is kept from overflowing, and so no balance can.

#include "reader.h"

enum { CLAIM_REWARD = 1, TRANSFER, PAY, GET_ACCOUNT };
enum { ACTION_CALL, ACTION_DEPLOY };

#define REWARD 1000000000
#define SIGNATURE_BYTES 64
// How much of a paid action's output is passed on.
#define RETURNED_BYTES 1024
// Compute held back from a paid action, enough to finish whatever it does. Running out after it
// would take the fee back.
#define RESERVE 8192

typedef struct {
    uint8_t bytes[32];
} Key;

// The record under a public key.
typedef struct {
    uint64_t balance, nonce;
} Account;

// The record under "supply".
typedef struct {
    uint64_t coins, claimed_height;
} Supply;

typedef struct {
    Key recipient, sender;
    uint64_t amount;
} Credit;

// What a signature covers besides the input, which follows this in memory.
typedef struct {
    char domain[16];
    Key chain, program;
    uint64_t compute_limit, state_limit;
} Binding;

// The fields that a transfer and a payment begin with.
typedef struct {
    const Key *sender;
    uint64_t nonce, fee;
} Order;

static const Key *take_key(Bytes *rest) {
    return (const Key *)take(rest, sizeof(Key));
}

static Account load_account(const Key *key) {
    Account account = {0};
    ting_read(key, sizeof *key, &account, sizeof account, 0);
    return account;
}

__attribute__((noinline)) static void credit(const Key *recipient, const Key *sender,
                                             uint64_t amount) {
    Account account = load_account(recipient);
    account.balance += amount;
    ting_write(recipient, sizeof *recipient, &account, sizeof account);
    Credit event = {*recipient, *sender, amount};
    ting_emit(&event, sizeof event);
}

// The producer's key is the first 32 bytes of the producer data, if it has that many.
static int find_producer(Key *key) {
    return ting_producer_data(key, sizeof *key, 0) >= sizeof *key;
}

static void claim_reward(void) {
    Key producer, nobody = {0};
    require(find_producer(&producer));
    Supply supply = {0};
    ting_read("supply", 6, &supply, sizeof supply, 0);
    uint64_t height = ting_height();
    require(height > supply.claimed_height && supply.coins <= UINT64_MAX - REWARD);
    supply = (Supply){supply.coins + REWARD, height};
    ting_write("supply", 6, &supply, sizeof supply);
    credit(&producer, &nobody, REWARD);
}

// Checks the signature that ends the input, removes it from `rest`, and takes the order.
static Order take_order(Binding *binding, Bytes *rest) {
    // A caller could starve a paid action of compute, depth or memory, at the sender's expense.
    Key caller;
    require(!ting_caller(caller.bytes));

    require(rest->length >= SIGNATURE_BYTES);
    rest->length -= SIGNATURE_BYTES;
    uint8_t *signature = rest->at + rest->length;
    Order order;
    order.sender = take_key(rest);
    order.nonce = take_u64(rest);
    order.fee = take_u64(rest);

    __builtin_memcpy(binding->domain, "ting/coin/signed", sizeof binding->domain);
    ting_chain_id(binding->chain.bytes);
    ting_own_id(binding->program.bytes);
    binding->compute_limit = ting_compute_limit();
    binding->state_limit = ting_state_limit();
    uint32_t length = signature - (uint8_t *)binding;
    require(ting_ed25519_verify(order.sender->bytes, signature, binding, length));
    return order;
}

// Uses up the order's nonce, takes `amount` from the sender, pays the fee and outputs it. In a
// block without a producer's key the sender must have the fee, and keeps it.
static void debit(Order order, uint64_t amount) {
    Account account = load_account(order.sender);
    require(order.nonce == account.nonce);
    require(amount <= account.balance && order.fee <= account.balance - amount);
    Key producer;
    uint64_t paid = order.fee > 0 && find_producer(&producer) ? order.fee : 0;
    account = (Account){account.balance - amount - paid, account.nonce + 1};
    ting_write(order.sender, sizeof *order.sender, &account, sizeof account);
    if (paid > 0) credit(&producer, order.sender, paid);
    ting_output(&order.fee, sizeof order.fee);
}

static void transfer(Order order, Bytes rest) {
    const Key *recipient = take_key(&rest);
    uint64_t amount = take_u64(&rest);
    require(rest.length == 0);
    debit(order, amount);
    credit(recipient, order.sender, amount);
}

static uint64_t allowance(void) {
    uint64_t left = ting_compute_left();
    return left > RESERVE ? left - RESERVE : 0;
}

// Runs an Action, in the protocol's encoding, and returns its status.
static uint8_t act(Bytes rest) {
    uint8_t tag = *take(&rest, 1);
    if (tag == ACTION_CALL) {
        uint8_t *program = take(&rest, 32);
        Bytes input = take_bytes(&rest);
        require(rest.length == 0);
        return ting_call(program, input.at, input.length, allowance(), TING_ALL);
    }
    require(tag == ACTION_DEPLOY);
    Bytes code = take_bytes(&rest);
    uint8_t *salt = take(&rest, 32);
    Bytes init = take_bytes(&rest);
    require(rest.length == 0);
    uint8_t id[32];
    return ting_deploy(code.at, code.length, salt, init.at, init.length, allowance(), TING_ALL, id);
}

static void pay(Order order, Bytes rest) {
    debit(order, 0);
    uint8_t output[1 + RETURNED_BYTES];
    output[0] = act(rest);
    // Outputs are not stored, so a trap is also put in the receipt.
    if (output[0] != 0) ting_emit(output, 1);
    uint32_t length = ting_returned(output + 1, RETURNED_BYTES, 0);
    ting_output(output, 1 + (length < RETURNED_BYTES ? length : RETURNED_BYTES));
}

TING_EXPORT(call) {
    Binding *binding = (Binding *)__heap_base;
    Bytes rest = load_input((uint8_t *)(binding + 1));
    uint8_t tag = *take(&rest, 1);
    if (tag == CLAIM_REWARD) {
        require(rest.length == 0);
        claim_reward();
    } else if (tag == GET_ACCOUNT) {
        require(rest.length == sizeof(Key));
        Account account = load_account(take_key(&rest));
        ting_output(&account, sizeof account);
    } else {
        require(tag == TRANSFER || tag == PAY);
        Order order = take_order(binding, &rest);
        if (tag == TRANSFER) transfer(order, rest);
        else pay(order, rest);
    }
}
