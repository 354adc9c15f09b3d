//! Places breadcrumbs.
//!
//! A breadcrumb goes *before* a piece of work and says that the stream has reached it. The stream
//! has to wait for its earlier work there anyway, so no new wait arises. One placed *after* a kernel
//! holds up other streams that share the hardware queue, and deadlocks a kernel that waits for one
//! of them. The last work on a stream gets only an event, which holds nothing up, and the probe
//! polls it now and then. docs/breadcrumbs.md has the measurements.

use super::cuda::driver::{Driver, Handle, Status};
use super::state::streams::Streams;
use super::state::{Mode, Recorder};
use crate::codes::CudaError;
use crate::evidence::calls::{Device, StreamKind};

const DEFAULT_QUEUES: usize = 8;
const DEFAULT_QUEUES_UNDER_MPS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The work starts only when the stream's earlier work is done.
    Always,
    /// It may not wait for that work, and a write in its own stream would make it.
    FromTheSide,
    /// The same, unless the GPU is keeping up, when there is nothing to gain by starting early.
    FromTheSideIfBehind,
    Never,
}

pub enum Breadcrumb {
    /// One call, but it stalls the stream for about 2 µs, which is free only if the GPU has time.
    Inline { address: u64 },
    /// Three calls, and no cost to the GPU: a side stream waits for an event and writes.
    Side { address: u64, side: Handle, event: Handle, record: bool },
}

/// `asked` is the value of `CUDA_DEVICE_MAX_CONNECTIONS`.
pub fn hardware_queues(device: &Device, asked: Option<&str>) -> usize {
    let default = if device.shared_by_mps { DEFAULT_QUEUES_UNDER_MPS } else { DEFAULT_QUEUES };
    asked.and_then(|text| text.trim().parse().ok()).unwrap_or(default)
}

/// Decides on the breadcrumb for work `number`, whose caller has the stream to itself.
pub fn plan(
    mode: Mode,
    streams: &mut Streams,
    id: u64,
    number: u64,
    need: Need,
) -> Option<Breadcrumb> {
    let pages = streams.pages;
    let (stream, context) = streams.stream_and_context(id)?;
    if need == Need::Never || stream.refuses_crumbs {
        return None;
    }
    let slot = stream.slot?;
    let implicit_waits = stream.kind != StreamKind::NonBlocking && context.blocking_streams > 1;
    let event_will_do = stream.event_is_last && !implicit_waits;
    if mode != Mode::Record && event_will_do && stream.is_idle() {
        return None;
    }
    let spare_queue = context.has_spare_queue();
    let (page, crumbs) = (context.page?, context.crumbs.as_mut()?);
    let cell = crumbs.address + 16 * u64::from(slot.index);
    let page = &pages[usize::from(page)];
    let keeping_up = page.reached(slot.index.into()) >= stream.last_crumbs[0];
    let (side_slot, side_number) = crumbs.side_last;
    let breadcrumb = if keeping_up && need != Need::FromTheSide {
        Breadcrumb::Inline { address: cell + 8 }
    } else if spare_queue
        && (crumbs.side_owner == id || page.side_reached(side_slot.into()) >= side_number)
    {
        (crumbs.side_owner, crumbs.side_last) = (id, (slot.index, number));
        Breadcrumb::Side {
            address: cell,
            side: crumbs.side,
            event: slot.event,
            record: !event_will_do,
        }
    } else if need == Need::Always {
        Breadcrumb::Inline { address: cell + 8 }
    } else {
        return None;
    };
    stream.last_crumbs = [stream.last_crumbs[1], number];
    Some(breadcrumb)
}

impl Breadcrumb {
    pub fn place(&self, driver: &Driver, stream: Handle, number: u64) -> Status {
        match *self {
            Self::Inline { address } => driver.write(stream, address, number),
            Self::Side { address, side, event, record } => {
                if record {
                    driver.record(event, stream)?;
                }
                driver.wait_for_event(side, event)?;
                driver.write(side, address, number)
            }
        }
    }
}

/// The events of a context's streams that may have fired since the last look, oldest first, each
/// with its stream and the tick that it covers.
pub fn open_events(streams: &Streams, context: u32) -> Vec<(u64, u64, Handle)> {
    let open = streams.by_id.iter().filter(|(_, stream)| stream.context == context);
    let mut events: Vec<_> =
        open.filter_map(|(&id, stream)| Some((stream.covered, id, stream.open_event()?))).collect();
    events.sort_unstable();
    events
}

/// Finds out whether the last work of up to `most` streams has finished.
pub fn poll(
    recorder: &Recorder,
    driver: &Driver,
    context: u32,
    except: Option<u64>,
    most: usize,
) -> Status {
    let Some(_no_capture) = recorder.captures.enter() else { return Ok(()) };
    let events = open_events(&recorder.lock().streams, context);
    for (tick, id, event) in events.into_iter().filter(|&(_, id, _)| Some(id) != except).take(most)
    {
        match driver.query_event(event) {
            Ok(()) => recorder.finished(id, tick),
            Err(CudaError::NOT_READY | CudaError::STREAM_DETACHED) => {}
            Err(code) => return Err(code),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::preload::state::streams::{Crumbs, Slot};
    use crate::wire::shared::Page;

    /// One stream, whose GPU has yet to reach its last two breadcrumbs if it `is_behind`.
    fn one_stream(queues: usize, is_behind: bool) -> Streams {
        let mut streams = Streams::new(Vec::leak(vec![Page::default(), Page::default()]));
        let id = streams.add_context(1, Device::default(), queues);
        streams.add_stream(7, StreamKind::NonBlocking, id);
        let (stream, context) = streams.stream_and_context(7).unwrap();
        context.crumbs = Some(Crumbs { address: 4096, side: 2, side_owner: 0, side_last: (0, 0) });
        context.active = 1;
        stream.slot = Some(Slot { index: 0, event: 3 });
        stream.last_crumbs = if is_behind { [4, 5] } else { [0, 0] };
        streams
    }

    #[test]
    fn a_breadcrumb_takes_the_side_stream_only_with_a_backlog_and_a_spare_queue() {
        let (inline, side) = (Some("inline"), Some("side"));
        for (queues, is_behind, need, expected) in [
            (8, false, Need::Always, inline),
            (8, true, Need::Always, side),
            (2, true, Need::Always, inline),
            (8, false, Need::FromTheSide, side),
            (2, false, Need::FromTheSide, None),
            (8, false, Need::FromTheSideIfBehind, inline),
            (2, true, Need::FromTheSideIfBehind, None),
            (8, true, Need::Never, None),
        ] {
            let planned = plan(Mode::Record, &mut one_stream(queues, is_behind), 7, 9, need);
            let way = planned.map(|way| match way {
                Breadcrumb::Inline { .. } => "inline",
                Breadcrumb::Side { .. } => "side",
            });
            assert_eq!(way, expected, "{queues} queues, behind: {is_behind}");
        }
    }

    #[test]
    fn an_mps_client_has_two_queues_unless_it_asks_for_more() {
        let shared = Device { shared_by_mps: true, ..Device::default() };
        assert_eq!(hardware_queues(&Device::default(), None), 8);
        assert_eq!([None, Some(" 16")].map(|asked| hardware_queues(&shared, asked)), [2, 16]);
    }
}
