//! Encodings under random input, and each header rule.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ting::internals::chain::{Accepted, Refusal, Source};
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::*;

use crate::forge::{Forge, Recipe};
use crate::rig::{self, Rig};

type Change<'a, T> = &'a dyn Fn(&mut T);

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn transaction() -> impl Strategy<Value = Transaction> {
    let bytes = || vec(any::<u8>(), 0..40);
    let call = (any::<[u8; 32]>(), bytes())
        .prop_map(|(id, input)| Action::Call { program: ContractId(id), input });
    let deploy = (bytes(), any::<[u8; 32]>(), bytes())
        .prop_map(|(code, salt, init)| Action::Deploy { code, salt: Hash(salt), init });
    (any::<(u64, u64)>(), prop_oneof![call, deploy]).prop_map(
        |((compute_limit, state_limit), action)| Transaction { compute_limit, state_limit, action },
    )
}

fn block() -> impl Strategy<Value = Block> {
    let event = (any::<[u8; 32]>(), vec(any::<u8>(), 0..40))
        .prop_map(|(id, payload)| Event { program: ContractId(id), payload });
    let receipt = (any::<(u8, u64, u64, i64)>(), vec(event, 0..3)).prop_map(
        |((status, compute, state, growth), events)| Receipt {
            status,
            compute,
            state,
            growth,
            events,
        },
    );
    (
        vec(any::<u8>(), HEADER_BYTES),
        vec(any::<u8>(), 0..40),
        vec(transaction(), 0..4),
        vec(receipt, 0..4),
    )
        .prop_map(|(header, producer_data, transactions, receipts)| {
            let mut block = Block {
                header: decode("header", &header).unwrap(),
                producer_data,
                transactions,
                receipts,
            };
            block.commit_to_body();
            block
        })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_block_survives_its_encoding(block in block()) {
        let checked = CheckedBlock::decode(encode(&block)).unwrap();
        prop_assert_eq!(&*checked, &block);
        prop_assert_eq!(checked.usage().data, encoded_len(&block));
    }

    #[test]
    fn a_block_cut_short_or_extended_is_refused(block in block(), at: prop::sample::Index) {
        let bytes = encode(&block);
        let cut = CheckedBlock::decode(bytes[..at.index(bytes.len())].to_vec()).unwrap_err();
        prop_assert!(cut.to_string().contains("cut short"), "{}", cut);
        let extended = CheckedBlock::decode([bytes, vec![0]].concat()).unwrap_err();
        prop_assert!(extended.to_string().contains("follow its end"), "{}", extended);
    }

    #[test]
    fn no_changed_byte_gives_the_same_block(block in block(), at: prop::sample::Index, flip in 1..=255u8) {
        let mut bytes = encode(&block);
        let at = at.index(bytes.len());
        bytes[at] ^= flip;
        if let Ok(changed) = CheckedBlock::decode(bytes) {
            prop_assert!(at < HEADER_BYTES && changed.id() != block.header.id());
        }
    }

    #[test]
    fn a_transaction_has_one_encoding(transaction in transaction(), edits in vec(any::<(prop::sample::Index, u8)>(), 0..3)) {
        let mut bytes = encode(&transaction);
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(decoded) = decode::<Transaction>("transaction", &bytes) {
            prop_assert_eq!(encode(&decoded), bytes);
        }
    }

    #[test]
    fn a_target_stays_in_its_bounds(parent: [u8; 32], gap_ms: u64, half_life_ms in 1u64.., block_interval_ms in 1u64.., shift in 0..64u32) {
        let genesis = Genesis { half_life_ms: (half_life_ms >> shift).max(1), block_interval_ms, target: Target([0x7f; 32]), ..dev_genesis() };
        let target = retarget(&genesis, &Target(parent), gap_ms.into());
        prop_assert!(Target::ZERO < target && target <= genesis.target);
        prop_assert!(target <= retarget(&genesis, &Target(parent), i128::from(gap_ms) + i128::from(genesis.half_life_ms)));
    }
}

#[test]
fn a_claimed_count_allocates_nothing() {
    // Four billion transactions would need 400 GB, so reserving room for them would abort.
    let forge = Forge::dev();
    let mut bytes = forge.bytes(forge.genesis);
    bytes[HEADER_BYTES + 4..][..4].fill(0xff);
    assert!(CheckedBlock::decode(bytes).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn each_header_rule_is_enforced_and_a_refusal_writes_nothing() {
    let mut genesis = Genesis { half_life_ms: 600_000, ..dev_genesis() };
    genesis.target.0[0] = 0x0f;
    let mut forge = Forge::new(genesis);
    let mut blocks = vec![forge.genesis];
    for _ in 0..12 {
        blocks.push(
            forge.make(*blocks.last().unwrap(), Recipe { gap_ms: 30_000, ..Recipe::default() }),
        );
    }
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &blocks[1..12]);
    let (good, now_ms) = (forge.blocks[&blocks[12]].block.clone(), rig.setup.clock.time_ms());
    let parent_ms = good.header.time_ms - 30_000;

    let cases: [(Change<'_, Header>, &str); 7] = [
        (&|header| header.protocol = 2, "protocol 2"),
        (&|header| header.chain_id = ChainId::ZERO, "another chain"),
        (&|header| header.height += 1, "its height is 13"),
        (&|header| header.parent.0[31] ^= 1, "is not known"),
        (&|header| header.time_ms = parent_ms, "before the earliest"),
        (
            &|header| header.time_ms = now_ms + MAX_CLOCK_LEAD_MS + 1,
            "ahead of this machine's clock",
        ),
        (&|header| header.target = forge.network.genesis.target, "its target is"),
    ];
    let offer = |rig: &mut Rig, block: &Block| {
        rig.chain
            .accept(CheckedBlock::new(block.clone()).unwrap().into(), Source::Imported)
            .unwrap()
    };
    let spoil = |change: &dyn Fn(&mut Header)| {
        let mut block = good.clone();
        change(&mut block.header);
        while !block.header.grind(1 << 10) {}
        block
    };
    rig.disk.machine().moments = Some(vec![]);
    for (change, words) in cases {
        let Accepted::Refused(refusal) = offer(&mut rig, &spoil(change)) else {
            panic!("{words}: accepted")
        };
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    let mut unproved = good.clone();
    while unproved.header.id().0 <= unproved.header.target.0 {
        unproved.header.nonce += 1;
    }
    assert_eq!(
        offer(&mut rig, &unproved),
        Accepted::Refused(Refusal::Header(HeaderError::ProofOfWork))
    );
    rig.rest().unwrap();
    assert_eq!(rig.disk.machine().moments.take().unwrap().len(), 0);

    // The clock's refusal is no verdict.
    rig.disk.machine().uptime += std::time::Duration::from_millis(1);
    assert_eq!(offer(&mut rig, &spoil(cases[5].0)), Accepted::Stored);
}

#[test]
fn on_a_fixed_target_time_need_only_pass_the_upper_median() {
    let genesis = dev_genesis();
    let parent = Header { time_ms: 40, ..genesis.block(Hash::ZERO).header };
    let earliest = |times_ms: &[u64]| {
        Ancestry { parent: parent.clone(), times_ms: times_ms.into() }.earliest_time_ms(&genesis)
    };
    assert_eq!(
        [earliest(&[40]), earliest(&[40, 10, 20]), earliest(&[40, 30, 10, 20])],
        [41, 21, 31]
    );
}

#[test]
fn a_genesis_is_refused_for_each_stated_reason() {
    let cases: [(Change<'_, Genesis>, &str); 6] = [
        (&|genesis| genesis.protocol = 2, "protocol"),
        (&|genesis| genesis.epoch_blocks = 0, "epoch_blocks"),
        (&|genesis| genesis.block_interval_ms = 0, "block_interval_ms"),
        (&|genesis| genesis.target = Target::ZERO, "target"),
        (&|genesis| genesis.limits.data = 16_383, "limits.data"),
        (&|genesis| genesis.programs[1].name = "kv".into(), "two programs"),
    ];
    for (change, words) in cases {
        let mut genesis = dev_genesis();
        change(&mut genesis);
        assert!(genesis.check().unwrap_err().to_string().contains(words));
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn ballots_give_the_lower_median_of_the_sorted_votes(votes in vec(0..6u64, 1..12), ran_under in 0..6u64) {
        let mut ballots = Ballots::default();
        votes.iter().for_each(|&data| ballots.add(&Limits { data, ..Limits::default() }));
        let mut counted: Vec<_> = votes.iter().map(|&vote| if vote == 0 { ran_under } else { vote }).collect();
        counted.sort();
        let median = ballots.lower_median(&Limits { data: ran_under, ..Limits::DEV });
        prop_assert_eq!(median, Limits { data: counted[(counted.len() - 1) / 2], ..Limits::DEV });
    }
}
