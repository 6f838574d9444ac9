//! The public API, where the examples in `docs/library.md` stop.

use std::time::Duration;

use ting::{BlockRef, Chain, ErrorKind, EventFilter, FeedKind, Page, Submitted, dev_genesis};

use crate::forge::{Flaw, Forge};
use crate::process::Home;
use crate::served::fill;

#[test]
fn a_chain_takes_branches_while_a_view_stands_still_and_the_feed_tells_the_way() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let chain = Chain::open(&home.dir).unwrap();
    let a = forge.child(forge.genesis, &[fill("large", 3 << 20, 9)]);
    let b = forge.grow(forge.genesis, 2);
    assert_eq!(chain.submit(forge.bytes(b[1])).unwrap_err().kind, ErrorKind::Conflict);
    assert_eq!(chain.submit(forge.bytes(a)), Ok(Submitted::Connected));
    assert_eq!(chain.submit(forge.bytes(a)), Ok(Submitted::Known));
    assert_eq!(chain.submit(forge.bytes(b[0])), Ok(Submitted::Stored));
    assert_eq!(chain.feed(Some(a), Duration::ZERO), Ok(vec![]));

    let before = chain.view().unwrap();
    std::thread::scope(|scope| {
        let follower = scope.spawn(|| chain.feed(Some(a), Duration::MAX).unwrap());
        assert_eq!(chain.submit(forge.bytes(b[1])), Ok(Submitted::Connected));
        let first = &follower.join().unwrap()[0];
        assert_eq!((first.kind, first.block), (FeedKind::Disconnected, a));
    });
    let (after, large) = (chain.view().unwrap(), forge.kv_key("large"));
    assert!(before.value(large, None) == Ok(Some(vec![9; 3 << 20])));
    assert_eq!((before.tip(), after.height(), after.value(large, None)), (a, 2, Ok(None)));
    let events =
        after.events(forge.kv_id(), EventFilter::default(), &Page::default()).unwrap().items;
    assert!(events.iter().map(|event| &event.block).eq(&b));
    assert_eq!(
        after.occurrences(events[1].transaction, &Page::default()).unwrap().items[0].block,
        b[1]
    );
    assert!(!after.block(BlockRef::Id(a)).unwrap().canonical);

    let flawed = forge.flawed(b[1], Flaw::StateRoot);
    for bytes in [forge.bytes(flawed), b"no block".into()] {
        assert_eq!(chain.submit(bytes).unwrap_err().kind, ErrorKind::Invalid);
    }
}

#[test]
fn a_directory_has_one_user_is_never_overwritten_and_closes_when_dropped() {
    let (home, kind) =
        (Home::empty(), |opened: Result<Chain, ting::Error>| opened.err().unwrap().kind);
    assert_eq!(kind(Chain::open(&home.dir)), ErrorKind::Invalid);
    let chain = Chain::create(&home.dir, dev_genesis()).unwrap();
    let tips = [(); 3].map(|()| chain.mine().unwrap());
    assert_eq!(kind(Chain::open(&home.dir)), ErrorKind::Unavailable);
    drop(chain);

    assert_eq!(kind(Chain::create(&home.dir, dev_genesis())), ErrorKind::Conflict);
    let status = home.status();
    assert_eq!(
        (&status["tip"], &status["recovery"]["replayed_frames"]),
        (&tips[2].to_string().into(), &0.into())
    );
    std::fs::remove_file(home.dir.join("chain.redb")).unwrap();
    assert_eq!(kind(Chain::open(&home.dir)), ErrorKind::Damaged);
}
