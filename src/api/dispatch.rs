//! The one dispatch.

use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Sender, bounded};

use super::handle::Api;
use super::request::{DatabaseStats, Hold, Part, Public, Request, Response};
use crate::chain::{ChainCommand, Chore};

use crate::protocol::Hash;
use crate::query::{self, Allowance, Answer, Failure, Kind, RecordRead};
use crate::store::{PART_BYTES, WrittenPages};

/// How long a reader waits for the chain to list its many branches.
const TIPS_PATIENCE: Duration = Duration::from_secs(5);

/// One client's requests, in order.
pub struct Session {
    api: Api,
    /// Ends the chain's hold on commits, if that has not ended by itself.
    hold: Option<Sender<()>>,
    written: Arc<WrittenPages>,
    /// The chain forgets no branch while this is here: the next batch may extend it.
    importing: Option<Arc<()>>,
}

impl Session {
    pub fn new(api: Api) -> Self {
        Self { api, hold: None, written: Arc::default(), importing: None }
    }

    pub fn dispatch(&mut self, request: Request) -> Answer<Response> {
        let hold = self.hold.take().filter(|_| request == Request::EndHold);
        let api = &self.api;
        self.importing =
            matches!(request, Request::Import(_)).then(|| api.roles.chain.imports.clone());
        if request != Request::Stop {
            api.setup.vm.check_stop()?;
        }
        match request {
            Request::Stop => {
                api.shared.stop.request();
                Response::of(&())
            }
            Request::Public(request) => api.answer(request),
            Request::Estimate(action) => Response::of(&api.estimate(action)?),
            Request::Obey(instruction) => Response::of(&api.obey(instruction)?),
            Request::Report(lookup) => Response::of(&api.report(lookup)?),
            Request::AddPeer(address) => Response::of(&api.add_peer(address)?),
            Request::RemovePeer(address) => Response::of(&api.remove_peer(address)?),
            Request::Mine => Response::of(&api.mine()?),
            Request::Import(blocks) => Response::of(&api.import(blocks)?),
            Request::Outcome(blocks) => Response::of(&api.outcome(&blocks)?),
            Request::Export { from, to, after } => api.export(from, to, after),
            Request::Invalidate(block) => {
                Response::of(&api.mark(|reply| ChainCommand::Invalidate(block, reply))?)
            }
            Request::Reconsider(block) => {
                Response::of(&api.mark(|reply| ChainCommand::Reconsider(block, reply))?)
            }
            Request::TrackWrites => {
                self.written = api.reader.track_writes();
                Response::of(&())
            }
            Request::EndHold => Response::of(&hold.is_some_and(|hold| hold.send(()).is_ok())),
            Request::HoldCommits => {
                let (hold, release) = bounded(0);
                let cursor = api.ask(&api.roles.chain.commands, |reply| {
                    ChainCommand::HoldCommits { release, reply }
                })?;
                self.hold = Some(hold);
                Response::of(&Hold { cursor, written: self.written.take() })
            }
            Request::DatabaseStats => {
                let view = api.reader.view()?;
                Response::of(&DatabaseStats {
                    file_bytes: api.setup.dir.length(&api.setup.settings.store.file)?,
                    tables: view.table_sizes()?,
                })
            }
        }
    }
}

impl Api {
    /// Answers a request that needs no privilege. Damage that it runs into becomes a warning:
    /// a client's read does not stop the node.
    pub fn answer(&self, request: Public) -> Answer<Response> {
        self.read_or_send(request).inspect_err(|failure| self.note_damage(failure))
    }

    pub(crate) fn note_damage(&self, failure: &Failure) {
        if failure.kind == Kind::Damaged
            && self.shared.damage.lock().replace(failure.message.clone()).is_none()
        {
            log::error!("{failure}");
        }
    }

    fn read_or_send(&self, request: Public) -> Answer<Response> {
        let view = || self.reader.view();
        match request {
            Public::Status => Response::of(&self.status()),
            Public::Tips(page) => {
                let listed =
                    || self.ask_within(TIPS_PATIENCE, &self.roles.chain.chores, Chore::ListTips);
                Response::of(
                    &page.of(&self.shared.chain.get().tips.clone().map_or_else(listed, Ok)?)?,
                )
            }
            Public::Peers(page) => Response::of(&self.peers(&page)?),
            Public::Block(block) => Response::of(&query::block(&view()?, block)?),
            Public::BlockPart { block, offset } => {
                let view = view()?;
                let block = query::resolve(&view, block)?;
                let (bytes, length) = query::block_slice(&view, &block, offset, PART_BYTES)?;
                Ok(Response { bytes, ..Response::of(&Part { of: Hash(block.id.0), length })? })
            }
            Public::Transaction { id, from, page } => {
                Response::of(&self.transaction(id, from, &page)?)
            }
            Public::Events { program, filter, page } => {
                Response::of(&query::events(&view()?, program, filter, &page)?)
            }
            Public::Record(read) => Response::of(&query::record(&view()?, read)?),
            Public::RecordPart { read, pin, offset } => self.record_part(read, pin, offset),
            Public::Records(page) => Response::of(&query::records(&view()?, &page)?),
            Public::Feed { after, page } => Response::of(&query::feed(&view()?, after, &page)?),
            Public::Query(action) => {
                Response::of(&query::call(&view()?, &self.setup, &[], action, Allowance::QUERY)?)
            }
            Public::Submit(transaction) => Response::of(&self.submit(transaction)?),
            Public::Mempool(page) => {
                Response::of(&self.shared.pool.read().page(&page, self.shared.min_fee)?)
            }
            Public::Account(key) => Response::of(&self.account(key)?),
            Public::Push(bytes) => Response::of(&self.push(bytes)?),
        }
    }

    fn record_part(&self, read: RecordRead, pin: Option<Hash>, offset: u64) -> Answer<Response> {
        let view = self.reader.view()?;
        let of = match pin {
            Some(pin) => pin,
            None => query::record(&view, read)?.pin(read).ok_or_else(|| {
                Kind::NotFound.because(format!("there is no record {}", read.key))
            })?,
        };
        let part = query::record_part(&view, read, of, offset)?;
        Ok(Response { bytes: part.bytes, ..Response::of(&Part { of, length: part.length })? })
    }
}
