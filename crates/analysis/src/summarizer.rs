//! Adds events up in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_trace::{AgentId, AgentInfo, Span};

use crate::names::{Budget, Family, NameId, Names};
use crate::summary::{Device, Launches, Region, Row, Summary};

/// A path of nested regions. The default is outside any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u32);

impl Place {
    /// Higher than that of the place around it, and 0 outside any region.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// One thread's open regions.
#[derive(Clone, Default)]
pub struct Stack {
    open: Vec<Entry>,
    entered: u64,
    /// When the innermost region last changed.
    since: i64,
}

/// An open region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    serial: u64,
    place: Place,
    start: i64,
}

impl Stack {
    #[inline]
    pub fn place(&self) -> Place {
        self.open.last().map_or(Place::default(), |entry| entry.place)
    }
}

#[derive(Clone)]
struct Node {
    parent: Place,
    depth: u32,
    name: NameId,
    /// The filter matches it, or a region around it.
    selected: bool,
    row: Row,
    self_time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Kernels,
    Copies,
    Allocations,
    DeviceSpans,
    Calls,
    Ranges,
    Marks,
    Launches(Place),
}

#[derive(Clone)]
struct Activity {
    operations: u64,
    busy: u64,
    covered: Span,
}

#[derive(Clone)]
pub struct Summarizer {
    names: Names,
    /// Indexed by place, so parents come before their children.
    nodes: Vec<Node>,
    children: HashMap<(Place, NameId), Place>,
    rows: HashMap<(Table, NameId), Row>,
    node_budget: Budget,
    launch_budget: Budget,
    devices: HashMap<AgentId, Activity>,
}

impl Summarizer {
    /// With `patterns`, only what matches one counts, and what happens inside a region that does.
    pub fn new(patterns: &[String]) -> Self {
        let names = Names::new(patterns);
        let selected = !names.is_filtered();
        let root =
            Node { parent: Place(0), depth: 0, name: NameId::OTHER, selected, row: Row::default(), self_time: 0 };
        Self {
            names,
            nodes: vec![root],
            children: HashMap::default(),
            rows: HashMap::default(),
            node_budget: Budget::default(),
            launch_budget: Budget::default(),
            devices: HashMap::default(),
        }
    }

    pub fn name(&mut self, text: &str, family: Family) -> NameId {
        self.names.intern(text, family)
    }

    #[inline]
    pub fn selects(&self, place: Place, name: NameId) -> bool {
        self.nodes[place.0 as usize].selected || self.names.matches(name)
    }

    pub fn text(&self, name: NameId) -> &str {
        self.names.text(name)
    }

    pub fn depth(&self, place: Place) -> u32 {
        self.nodes[place.0 as usize].depth
    }

    /// The place around it, and its region's name.
    pub fn describe(&self, place: Place) -> (Place, &str) {
        let node = &self.nodes[place.0 as usize];
        (node.parent, self.names.text(node.name))
    }

    /// The place within a region of this name.
    #[inline]
    pub fn inside(&mut self, parent: Place, mut name: NameId) -> Place {
        if let Some(place) = self.children.get(&(parent, name)) {
            return *place;
        }
        let selected = self.selects(parent, name);
        if self.node_budget.is_tight(selected) {
            name = self.names.without_numbers(name);
        }
        if !self.children.contains_key(&(parent, name)) && !self.node_budget.take(self.names.text(name), selected) {
            name = self.names.folded(name);
        }
        *self.children.entry((parent, name)).or_insert_with(|| {
            let depth = self.nodes[parent.0 as usize].depth + 1;
            self.nodes.push(Node { parent, depth, name, selected, row: Row::default(), self_time: 0 });
            Place(self.nodes.len() as u32 - 1)
        })
    }

    /// A thread's regions must be entered and left in the order of time.
    #[inline]
    pub fn enter(&mut self, stack: &mut Stack, name: NameId, at: i64) -> Entry {
        self.advance(stack, at);
        stack.entered += 1;
        let entry = Entry { serial: stack.entered, place: self.inside(stack.place(), name), start: at };
        stack.open.push(entry);
        entry
    }

    /// It need not be the innermost: regions of different domains may overlap.
    #[inline]
    pub fn leave(&mut self, stack: &mut Stack, entry: Entry, at: i64, never_ended: bool) {
        self.advance(stack, at);
        if let Some(position) = stack.open.iter().rposition(|open| open.serial == entry.serial) {
            stack.open.remove(position);
        }
        let row = &mut self.nodes[entry.place.0 as usize].row;
        row.add(Span { start: entry.start, end: at }.duration());
        row.open += u64::from(never_ended);
    }

    #[inline]
    fn advance(&mut self, stack: &mut Stack, at: i64) {
        let passed = Span { start: std::mem::replace(&mut stack.since, at), end: at }.duration();
        let innermost = &mut self.nodes[stack.place().0 as usize];
        innermost.self_time = innermost.self_time.saturating_add(passed);
    }

    #[inline]
    fn add(&mut self, table: Table, place: Place, name: NameId, duration: u64, bytes: u64, never_ended: bool) {
        if self.selects(place, name) {
            let row = self.rows.entry((table, name)).or_default();
            row.add(duration);
            row.bytes = row.bytes.saturating_add(bytes);
            row.open += u64::from(never_ended);
        }
    }

    pub fn call(&mut self, place: Place, name: NameId, duration: u64, never_ended: bool) {
        self.add(Table::Calls, place, name, duration, 0, never_ended);
    }

    pub fn range(&mut self, place: Place, name: NameId, duration: u64, never_ended: bool) {
        self.add(Table::Ranges, place, name, duration, 0, never_ended);
    }

    pub fn mark(&mut self, place: Place, name: NameId) {
        self.add(Table::Marks, place, name, 0, 0, false);
    }

    pub fn copy(&mut self, place: Place, name: NameId, duration: u64, bytes: u64) {
        self.add(Table::Copies, place, name, duration, bytes, false);
    }

    pub fn allocation(&mut self, place: Place, name: NameId, duration: u64, bytes: u64) {
        self.add(Table::Allocations, place, name, duration, bytes, false);
    }

    pub fn device_span(&mut self, place: Place, name: NameId, duration: u64) {
        self.add(Table::DeviceSpans, place, name, duration, 0, false);
    }

    pub fn kernel(&mut self, place: Place, name: NameId, duration: u64) {
        if self.selects(place, name) {
            self.add(Table::Kernels, place, name, duration, 0, false);
            let table = Table::Launches(place);
            let has_room =
                self.rows.contains_key(&(table, name)) || self.launch_budget.take(self.names.text(name), true);
            let name = if has_room { name } else { self.names.folded(name) };
            self.add(table, place, name, duration, 0, false);
        }
    }

    /// A device's operations must come in the order of their start.
    pub fn busy(&mut self, agent: AgentId, span: Span) {
        let idle = Activity { operations: 0, busy: 0, covered: Span { start: span.start, end: span.start } };
        let device = self.devices.entry(agent).or_insert(idle);
        device.operations += 1;
        device.busy += Span { start: span.start.max(device.covered.end), end: span.end }.duration();
        device.covered.end = device.covered.end.max(span.end);
    }

    /// Adds all of a summary but its devices.
    pub fn absorb(&mut self, summary: &Summary) {
        let mut places = Vec::<Place>::new();
        let place_of = |places: &[Place], region: Option<usize>| {
            region.and_then(|index| places.get(index).copied()).unwrap_or_default()
        };
        for region in &summary.regions {
            let name = self.name(&region.row.name, Family::Region);
            places.push(self.inside(place_of(&places, region.parent), name));
            let node = &mut self.nodes[places[places.len() - 1].0 as usize];
            node.row.absorb(&region.row);
            node.self_time = node.self_time.saturating_add(region.self_time);
        }
        let tables = [
            (Table::Kernels, &summary.kernels, Family::Runtime),
            (Table::Copies, &summary.copies, Family::Runtime),
            (Table::Allocations, &summary.allocations, Family::Runtime),
            (Table::DeviceSpans, &summary.device_spans, Family::Runtime),
            (Table::Calls, &summary.calls, Family::Runtime),
            (Table::Ranges, &summary.ranges, Family::Region),
            (Table::Marks, &summary.marks, Family::Mark),
        ];
        let launches = summary
            .launches
            .iter()
            .map(|group| (Table::Launches(place_of(&places, group.region)), &group.kernels, Family::Runtime));
        for (table, rows, family) in tables.into_iter().chain(launches) {
            for row in rows {
                let name = self.name(&row.name, family);
                self.rows.entry((table, name)).or_default().absorb(row);
            }
        }
    }

    pub fn finish(self, agents: &[AgentInfo]) -> Summary {
        let mut summary = Summary { has_merged_names: self.names.has_merged, ..Summary::default() };
        let mut launches = BTreeMap::<Place, Vec<Row>>::new();
        let mut rows: Vec<_> = self.rows.iter().map(|((table, name), row)| (*table, self.named(*name, row))).collect();
        rows.sort_by(|(_, first), (_, second)| rank(first).cmp(&rank(second)));
        for (table, row) in rows {
            match table {
                Table::Kernels => &mut summary.kernels,
                Table::Copies => &mut summary.copies,
                Table::Allocations => &mut summary.allocations,
                Table::DeviceSpans => &mut summary.device_spans,
                Table::Calls => &mut summary.calls,
                Table::Ranges => &mut summary.ranges,
                Table::Marks => &mut summary.marks,
                Table::Launches(place) => launches.entry(place).or_default(),
            }
            .push(row);
        }
        let positions;
        (summary.regions, positions) = self.tree(|place| launches.contains_key(&place));
        let groups =
            launches.into_iter().map(|(place, kernels)| Launches { region: positions[place.0 as usize], kernels });
        summary.launches = groups.collect();
        let total = |group: &Launches| group.kernels.iter().fold(0, |sum: u64, row| sum.saturating_add(row.total));
        summary.launches.sort_by_cached_key(|group| (Reverse(total(group)), group.region));
        summary.devices.extend(agents.iter().filter_map(|agent| {
            let Activity { operations, busy, covered } = *self.devices.get(&agent.id)?;
            Some(Device { index: agent.index, name: agent.name.clone(), operations, busy, active: covered.duration() })
        }));
        summary
    }

    fn named(&self, name: NameId, row: &Row) -> Row {
        Row { name: self.names.text(name).into(), ..*row }
    }

    /// The regions that are shown or lead to something that is, and where each place is among them.
    fn tree(&self, has_launches: impl Fn(Place) -> bool) -> (Vec<Region>, Vec<Option<usize>>) {
        let mut children = vec![Vec::<(usize, Region)>::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            let shown = node.selected && node.row.calls > 0;
            if shown || !children[index].is_empty() || has_launches(Place(index as u32)) {
                let region =
                    Region { row: self.named(node.name, &node.row), parent: None, self_time: node.self_time, shown };
                children[node.parent.0 as usize].push((index, region));
            }
        }
        let mut smallest_first = |index: usize| {
            let mut regions = std::mem::take(&mut children[index]);
            regions.sort_by(|(_, first), (_, second)| rank(&second.row).cmp(&rank(&first.row)));
            regions
        };
        let (mut regions, mut positions) = (Vec::new(), vec![None; self.nodes.len()]);
        let mut waiting = smallest_first(0);
        while let Some((index, region)) = waiting.pop() {
            positions[index] = Some(regions.len());
            regions.push(Region { parent: positions[self.nodes[index].parent.0 as usize], ..region });
            waiting.extend(smallest_first(index));
        }
        (regions, positions)
    }
}

fn rank(row: &Row) -> (Reverse<u64>, Reverse<u64>, &str) {
    (Reverse(row.total), Reverse(row.calls), &row.name)
}
