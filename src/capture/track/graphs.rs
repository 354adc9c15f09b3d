//! Follows graphs from capture to launch.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::evidence::run::work::{Action, Graph, Stream, Work};
use crate::wire::event::{self, Event};

const MOST_NODES: usize = 400_000;
const MOST_NODES_IN_ONE: usize = 20_000;
const MOST_SAVED: usize = 4;

#[derive(Default)]
pub struct Graphs {
    known: FxHashMap<event::Graph, Graph>,
    /// An upper bound on the nodes in `known`.
    nodes: usize,
    /// The program edits templates in ways that cannot be tied to one of them.
    templates_edited: bool,
    frozen: bool,
}

impl Graphs {
    pub fn add_node(&mut self, name: event::Graph, node: Work) {
        if self.nodes >= MOST_NODES {
            self.nodes = self.known.values().map(|graph| graph.nodes.len()).sum();
            if self.nodes >= MOST_NODES / 2 && !self.frozen {
                self.known.retain(|known, _| *known == name);
                self.nodes = MOST_NODES_IN_ONE;
            }
        }
        let graph = self.known.entry(name).or_default();
        if graph.nodes.len() < MOST_NODES_IN_ONE && !self.frozen {
            Arc::make_mut(&mut graph.nodes).push(node);
            self.nodes += 1;
        } else {
            graph.edited = true;
        }
    }

    pub fn apply(&mut self, event: &Event<'_>) {
        use event::Graph::{Capture, Executable, Template};
        match *event {
            _ if self.frozen => {}
            Event::CaptureEnded { capture, graph } => {
                let captured = self.known.remove(&Capture(capture)).unwrap_or_default();
                self.known.insert(Template(graph), captured);
            }
            Event::Instantiated { graph, executable } => {
                let template = self.known.get(&Template(graph)).cloned().unwrap_or_default();
                let edited = template.edited || self.templates_edited;
                self.known.insert(Executable(executable), Graph { executable, edited, ..template });
            }
            Event::GraphEdited { executable: None } => self.templates_edited = true,
            Event::GraphEdited { executable: Some(executable) } => {
                self.known.entry(Executable(executable)).and_modify(|graph| graph.edited = true);
            }
            Event::GraphDestroyed(name) => drop(self.known.remove(&name)),
            _ => {}
        }
    }

    /// After lost records, any graph may have changed.
    pub fn distrust(&mut self) {
        self.known.values_mut().for_each(|graph| graph.edited = true);
    }

    /// Keeps the graphs as they were at a fatal error, whatever the program tears down afterwards.
    pub fn freeze(&mut self) {
        self.frozen = true;
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Work> {
        self.known.values().flat_map(|graph| graph.nodes.iter())
    }

    pub fn launched_by(&self, streams: &[Stream]) -> Vec<Graph> {
        let mut graphs: Vec<Graph> = Vec::new();
        for work in streams.iter().flat_map(|stream| stream.unfinished.iter().take(4)) {
            if let Action::Graph { executable } = work.action
                && graphs.len() < MOST_SAVED
                && graphs.iter().all(|graph| graph.executable != executable)
                && let Some(graph) = self.known.get(&event::Graph::Executable(executable))
            {
                // It may have been updated, or its handle reused, since this launch.
                let later = graph.nodes.last().is_some_and(|node| node.call.tick > work.call.tick);
                graphs.push(Graph { edited: graph.edited || later, ..graph.clone() });
            }
        }
        graphs
    }
}
