//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::chain::BlockRef;
use crate::config::PeerAddress;
use crate::programs::coin::Coins;
use crate::protocol::{Hash, Hex, TxId};

const EXAMPLES: &str = "\
Examples:
  ting run --mine                    run a development node that mines
  ting kv put greeting hello --wait  store a record on it
  ting status                        see where it stands
  ting init --new-network NAME --datadir DIR

Any FILE may be a pipe, or - for standard input or output.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 the data directory needs its operator.";

/// A proof-of-work blockchain node that never loses what it acknowledged.
#[derive(Debug, Parser)]
#[command(name = "ting", version, after_help = EXAMPLES)]
pub struct Cli {
    /// The data directory [default: `ting` in the platform's data directory]
    #[arg(long, global = true, env = "TING_DATADIR", value_name = "DIR")]
    pub datadir: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make a data directory: for the dev network, a new network, or one to join
    #[command(
        after_help = "Examples:\n  ting init --set epoch_blocks=8 --set limits.state=4096\n  ting init --genesis genesis.json --peer node.example:7340"
    )]
    Init(Init),
    /// Run the node in the foreground, until SIGINT, SIGTERM or `ting stop`
    #[command(after_help = "Example:\n  ting run --mine --datadir DIR")]
    Run {
        /// Mine continuously
        #[arg(long)]
        mine: bool,
    },
    /// Show where the node stands; exits 1 if none is running
    Status,
    /// Stop the node, and wait until it has forced everything
    Stop,
    /// Mine blocks from the mempool, and wait until they are connected
    Mine {
        #[arg(value_name = "N")]
        count: u64,
    },
    /// Show a block, by id or by the height of a connected one
    Block { block: BlockRef },
    /// List the end of every branch
    Tips,
    /// List the peers, or add or remove one
    #[command(after_help = "Example:\n  ting peers add node.example:7340")]
    Peers {
        #[command(subcommand)]
        command: Option<Peers>,
    },
    /// Show a transaction and what became of it; or list, bump or cancel your own
    #[command(
        args_conflicts_with_subcommands = true,
        subcommand_negates_reqs = true,
        after_help = "Example:\n  ting tx bump ID --fee 5"
    )]
    Tx {
        #[command(subcommand)]
        command: Option<Tx>,
        #[arg(required = true)]
        id: Option<TxId>,
        #[command(flatten)]
        page: Paging,
    },
    /// List a program's events
    #[command(after_help = "Example:\n  ting events coin --topic $(ting key show) --from 100")]
    Events {
        /// A program's id, or a genesis program's name
        program: String,
        /// Only events whose payload begins with these 32 bytes
        #[arg(long, value_name = "HEX")]
        topic: Option<Hash>,
        #[command(flatten)]
        heights: Heights,
        #[command(flatten)]
        page: Paging,
    },
    /// Deploy a .wasm or .wat file; --input is its init input
    #[command(after_help = "Example:\n  ting deploy counter.wasm --wait")]
    Deploy {
        file: PathBuf,
        /// 32 bytes that tell this deployment from others of the same code [default: zeros]
        #[arg(long, value_name = "HEX")]
        salt: Option<Hash>,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        sending: Sending,
    },
    /// Send a call to a program
    #[command(after_help = "Example:\n  ting call kv --input 04020000006869 --wait")]
    Call {
        /// A program's id, or a genesis program's name
        program: String,
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        sending: Sending,
    },
    /// Run a call at the tip without sending it
    Query {
        /// A program's id, or a genesis program's name
        program: String,
        #[command(flatten)]
        input: Input,
    },
    /// Use the dev network's open store
    #[command(subcommand, after_help = "Example:\n  ting kv put greeting hello --wait")]
    Kv(Kv),
    /// Make and show signing keys
    #[command(subcommand)]
    Key(Key),
    /// Show a balance, or send coins
    #[command(subcommand, after_help = "Example:\n  ting coin send PUBKEY 500 --wait")]
    Coin(Coin),
    /// The operator's transactions that wait for a height, or for limits to rise
    #[command(subcommand)]
    Deferred(Deferred),
    /// Mark a block invalid, and move off it
    #[command(after_help = "Example:\n  ting invalidate 1200")]
    Invalidate { block: BlockRef },
    /// Clear the marks and failures of a block, and of all above and below it
    Reconsider { block: BlockRef },
    /// Write canonical blocks to one file, in the segment format
    #[command(after_help = "Example:\n  ting export recent.dat --from 1000")]
    Export {
        file: PathBuf,
        #[command(flatten)]
        heights: Heights,
    },
    /// Check, store and connect the blocks of exports or segment files, in any order
    #[command(after_help = "Example:\n  ting import backup/blocks/*.dat")]
    Import {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Check every frame, page, index and record of a stopped node; changes nothing
    Verify {
        /// Also execute the chain again
        #[arg(long)]
        deep: bool,
    },
    /// Rebuild a stopped node's chain.redb from its block files
    Reindex {
        /// Delete the old database first, for a full disk
        #[arg(long)]
        discard: bool,
    },
    /// Make a verified copy of a running or stopped node, keys included
    Backup { dir: PathBuf },
    /// Give a stopped node's free database space back
    Compact,
    /// Look into the database
    #[command(subcommand)]
    Db(Db),
    /// Check that a power cut at any line of a durability log would lose nothing acknowledged
    Audit {
        file: PathBuf,
        /// Also hold the log against the node's system calls, as strace wrote them to this file
        #[arg(long, value_name = "TRACE")]
        strace: Option<PathBuf>,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(ting completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it asks for no change to the data directory.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Status
                | Self::Block { .. }
                | Self::Tips
                | Self::Peers { command: None }
                | Self::Tx { command: None | Some(Tx::List { .. }), .. }
                | Self::Events { .. }
                | Self::Query { .. }
                | Self::Kv(Kv::Get { .. })
                | Self::Key(Key::Show { .. } | Key::List)
                | Self::Coin(Coin::Balance { .. })
                | Self::Deferred(Deferred::List)
                | Self::Export { .. }
                | Self::Verify { .. }
                | Self::Backup { .. }
                | Self::Db(Db::Stats)
        )
    }
}

#[derive(Debug, Default, Args)]
pub struct Init {
    /// Start a new production network with this name
    #[arg(long, value_name = "NAME", conflicts_with = "genesis")]
    pub new_network: Option<String>,
    /// Join the network of this genesis.json
    #[arg(long, value_name = "FILE")]
    pub genesis: Option<PathBuf>,
    /// Change a genesis field, such as epoch_blocks=8 or limits.state=4096
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// A peer to dial
    #[arg(long, value_name = "HOST:PORT")]
    pub peer: Vec<PeerAddress>,
}

#[derive(Debug, Args)]
pub struct Heights {
    /// The first height
    #[arg(long, value_name = "H")]
    pub from: Option<u64>,
    /// The last height
    #[arg(long, value_name = "H")]
    pub to: Option<u64>,
}

#[derive(Debug, Args)]
pub struct Paging {
    /// Items on a page, from 1 to 1000 [default: 100]
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// The `next` of the page before
    #[arg(long)]
    pub cursor: Option<Hex>,
}

#[derive(Debug, Args)]
pub struct Input {
    /// The input, as hex
    #[arg(long, value_name = "HEX", conflicts_with = "input_file")]
    pub input: Option<Hex>,
    /// A file whose bytes are the input
    #[arg(long, value_name = "FILE")]
    pub input_file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Sending {
    #[command(flatten)]
    pub waiting: Waiting,
    /// Keep it back until it can be in the block at this height
    #[arg(long, value_name = "N")]
    pub at_height: Option<u64>,
    /// Pay this fee in coins, so that other nodes relay and mine it
    #[arg(long, value_name = "N")]
    pub fee: Option<Coins>,
    /// Allow a fee of over a hundredth of a block's reward
    #[arg(long)]
    pub allow_high_fee: bool,
    /// The key that signs and pays
    #[arg(long, value_name = "NAME", default_value = super::keys::DEFAULT_KEY)]
    pub key: String,
    /// Instead of an estimate; with --state-limit, it is sent even if it would trap
    #[arg(long, value_name = "N")]
    pub compute_limit: Option<u64>,
    /// Instead of an estimate
    #[arg(long, value_name = "N")]
    pub state_limit: Option<u64>,
}

#[derive(Debug, Args)]
pub struct Waiting {
    /// Wait until it is mined, across restarts of the node; exits 1 if it trapped or failed
    #[arg(long)]
    pub wait: bool,
    /// Wait until it is in a block with this many confirmations, that block counted
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub confirmations: Option<u64>,
}

#[derive(Debug, Subcommand)]
pub enum Tx {
    /// List this node's own transactions that are not mined
    List {
        /// Also those that are mined, until they are well confirmed
        #[arg(long)]
        all: bool,
    },
    /// Replace a waiting transaction by the same with a higher fee; only one of them can be mined
    Bump {
        /// Any id that the transaction has had
        id: TxId,
        /// The new fee, in all
        #[arg(long, value_name = "N")]
        fee: Coins,
        /// Allow a fee of over a hundredth of a block's reward
        #[arg(long)]
        allow_high_fee: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Replace a waiting transaction by one that pays only its fee, or forget one that has failed
    Cancel {
        /// Any id that the transaction has had
        id: TxId,
        /// The cancellation's fee [default: one more than the transaction's]
        #[arg(long, value_name = "N")]
        fee: Option<Coins>,
        /// Allow a fee of over a hundredth of a block's reward
        #[arg(long)]
        allow_high_fee: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(Debug, Subcommand)]
pub enum Peers {
    /// Dial a peer, now and after every restart
    Add {
        #[arg(value_name = "HOST:PORT")]
        address: PeerAddress,
    },
    /// Drop a peer and stop dialling it, even if config.json lists it
    Remove {
        #[arg(value_name = "HOST:PORT")]
        address: PeerAddress,
    },
}

#[derive(Debug, Subcommand)]
pub enum Kv {
    /// Write a record
    Put {
        #[arg(id = "record", value_name = "KEY")]
        key: String,
        #[arg(required_unless_present = "value_file", allow_negative_numbers = true)]
        value: Option<String>,
        /// A file whose bytes are the value
        #[arg(long, value_name = "FILE", conflicts_with = "value")]
        value_file: Option<PathBuf>,
        #[command(flatten)]
        sending: Sending,
    },
    /// Print a record's value; exits 1 if it is absent
    Get {
        key: String,
        /// As of this block, instead of the tip
        #[arg(long, value_name = "H")]
        height: Option<u64>,
    },
    /// Delete a record
    Delete {
        #[arg(id = "record", value_name = "KEY")]
        key: String,
        #[command(flatten)]
        sending: Sending,
    },
}

#[derive(Debug, Subcommand)]
pub enum Key {
    /// Make a key and print its public half; never overwrites one
    New {
        #[arg(default_value = super::keys::DEFAULT_KEY)]
        name: String,
    },
    /// List the keys, with their public halves
    List,
    /// Print a key's public half
    Show {
        #[arg(default_value = super::keys::DEFAULT_KEY)]
        name: String,
    },
}

#[derive(Debug, Subcommand)]
pub enum Coin {
    /// Show the balance of a public key, or of one of this node's keys
    Balance {
        /// A public key, or the name of one of this node's keys
        #[arg(value_name = "PUBKEY")]
        public_key: Option<String>,
        #[arg(long, value_name = "NAME", default_value = super::keys::DEFAULT_KEY, conflicts_with = "public_key")]
        key: String,
    },
    /// Send coins to a public key; the fee is min_fee unless given
    Send {
        /// A public key, or the name of one of this node's keys
        to: String,
        amount: Coins,
        #[command(flatten)]
        sending: Sending,
    },
}

#[derive(Debug, Subcommand)]
pub enum Deferred {
    /// List them
    List,
    /// Drop one
    Drop { id: TxId },
}

#[derive(Debug, Subcommand)]
pub enum Db {
    /// Show rows and bytes by table
    Stats,
}
