//! Many side branches: importing them, listing them, and marking the block below them all.

use ting::internals::protocol::{Block, Header, encode};
use ting::internals::store::{push_frame, segment_header};

use crate::support::maker::Maker;
use crate::support::process::Home;
use crate::support::{seconds, timed};

const BRANCHES: u64 = 2_000;

/// A file of empty blocks.
struct Blocks(Vec<u8>);

impl Blocks {
    /// Adds a chain on `parent`, and returns its headers. `tag` tells siblings apart.
    fn chain(&mut self, parent: &Header, length: u64, tag: u64) -> Vec<Header> {
        let mut parent = parent.clone();
        let mut child = || {
            let (height, time_ms) = (parent.height + 1, parent.time_ms + 1);
            let header =
                Header { height, time_ms, parent: parent.id(), nonce: tag.into(), ..parent };
            let (producer_data, transactions, receipts) = Default::default();
            let mut block = Block { header, producer_data, transactions, receipts };
            block.commit_to_body();
            push_frame(&mut self.0, &encode(&block));
            parent = block.header;
            parent.clone()
        };
        (0..length).map(|_| child()).collect()
    }
}

/// The blocks that get a side branch of one block each, above a trunk that outweighs them all.
type Shape = fn(&mut Blocks, &[Header], u64) -> Vec<Header>;

const SHAPES: [(&str, Shape); 3] = [
    ("All on one block", |_, trunk, count| vec![trunk[0].clone(); count as usize]),
    ("One on each block", |_, trunk, count| trunk[..count as usize].into()),
    ("One on each block of a side branch", |file, trunk, count| file.chain(&trunk[0], count, 1)),
];

/// The seconds that each column takes.
fn measure(shape: Shape, count: u64) -> [f64; 4] {
    let (home, maker) = (Home::dev(), Maker::dev());
    let mut file = Blocks(segment_header(&maker.network.chain_id));
    let trunk = file.chain(&maker.tip, count + 4, 0);
    for (tag, parent) in (2..).zip(shape(&mut file, &trunk, count)) {
        file.chain(&parent, 1, tag);
    }
    let (path, first) = (home.write("branches.dat", file.0), trunk[0].id().to_string());
    let node = home.start(&[]);
    let figures = [
        timed(&home, &["import", &path]).seconds,
        seconds(|| drop(node.get("/v1/tips").ok())),
        timed(&home, &["invalidate", &first]).seconds,
        timed(&home, &["reconsider", &first]).seconds,
    ];
    assert_eq!(node.get("/v1/status").ok()["height"], count + 4);
    node.stop();
    figures
}

pub fn run() {
    println!("| Side branches | Import, ms | `/v1/tips` | `invalidate` | `reconsider` |");
    println!("|---|---|---|---|---|");
    for (name, shape) in SHAPES {
        let (few, many) = (measure(shape, BRANCHES), measure(shape, 10 * BRANCHES));
        let cell = |(few, many): (&f64, f64)| format!("{:.0} → {:.0}", few * 1e3, many * 1e3);
        println!("| {name} | {} |", few.iter().zip(many).map(cell).collect::<Vec<_>>().join(" | "));
    }
}
