//! Adds stack samples up by function, by line and along calls. Every list is sorted, largest first.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::HashMap;
use tachos_trace::cpu::{SampleTotal, Symbols};

use crate::samples::{CUT, UNSAMPLED, weight};

/// A tree leaves out what is smaller than one part in this of the whole.
const SMALLEST_BRANCH: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    pub name: Rc<str>,
    /// Its library's file name, or for Python its source's.
    pub module: Rc<str>,
    pub self_time: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HotLine {
    pub file: Rc<str>,
    pub line: u32,
    pub function: Rc<str>,
    pub self_time: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub samples: u64,
    pub cut_samples: u64,
    /// With the unsampled time.
    pub time: u64,
    /// Real functions: what is inlined counts for the function that it is inlined into.
    pub functions: Vec<Function>,
    pub lines: Vec<HotLine>,
    /// From callers down, each before its children and with its depth. Inlined functions are calls here.
    pub tree: Vec<(usize, Function)>,
    /// From the real functions in which samples fell, up.
    pub callers: Vec<(usize, Function)>,
    /// Self time by place.
    pub by_region: Vec<(u32, Function)>,
}

#[derive(Default)]
struct Functions {
    ids: HashMap<(Rc<str>, Rc<str>), u32>,
    all: Vec<Function>,
}

impl Functions {
    fn id(&mut self, name: &Rc<str>, module: &str) -> u32 {
        let module = module.rsplit('/').next().unwrap_or_default();
        *self.ids.entry((name.clone(), module.into())).or_insert_with_key(|(name, module)| {
            self.all.push(Function { name: name.clone(), module: module.clone(), self_time: 0, total: 0 });
            self.all.len() as u32 - 1
        })
    }
}

/// Functions from the outermost in, where the innermost real one is among them, and the weight.
struct Path {
    functions: Vec<u32>,
    real_len: usize,
    weight: u64,
}

impl Profile {
    pub(crate) fn of(samples: &[SampleTotal], symbols: &Symbols, unsampled: u64) -> Self {
        let mut functions = Functions::default();
        let mut of_frame = HashMap::<u32, Vec<u32>>::default();
        let (mut lines, mut by_region) = (HashMap::<_, u64>::default(), HashMap::<_, u64>::default());
        let (mut paths, mut reals) = (Vec::new(), Vec::new());
        for alike in samples.chunk_by(|first, second| (first.stack, first.kind) == (second.stack, second.kind)) {
            let mut path = Path { functions: Vec::new(), real_len: 0, weight: weight(alike) };
            for (id, frame) in symbols.frames_of(alike[0].stack) {
                let module = symbols.modules.get(&frame.module).map(|module| module.path.as_str());
                let ids = || {
                    frame
                        .locations
                        .iter()
                        .map(|location| functions.id(&location.function, module.unwrap_or(&location.file)))
                        .collect()
                };
                let ids = of_frame.entry(id).or_insert_with(ids);
                if reals.is_empty() {
                    path.real_len = ids.len() - 1;
                    alike.iter().for_each(|sample| {
                        *by_region.entry((sample.context.place, ids[0])).or_default() += sample.weight
                    });
                    let innermost = frame.locations.last().filter(|location| location.line > 0);
                    innermost.inspect(|at| {
                        *lines.entry((at.file.clone(), at.line, at.function.clone())).or_default() += path.weight
                    });
                }
                reals.push(ids[0]);
                path.functions.extend(ids.iter().rev());
            }
            reals.first().inspect(|leaf| functions.all[**leaf as usize].self_time += path.weight);
            // A recursive function counts once.
            reals.sort_unstable();
            reals.dedup();
            reals.drain(..).for_each(|real| functions.all[real as usize].total += path.weight);
            path.functions.extend(alike[0].kind.is_cut().then(|| functions.id(&CUT.into(), "")));
            path.functions.reverse();
            path.real_len = path.functions.len() - path.real_len;
            paths.push(path);
        }
        if unsampled > 0 {
            let id = functions.id(&UNSAMPLED.into(), "");
            (functions.all[id as usize].self_time, functions.all[id as usize].total) = (unsampled, unsampled);
            paths.push(Path { functions: vec![id], real_len: 1, weight: unsampled });
        }

        let cut = samples.iter().filter(|sample| sample.kind.is_cut());
        let (all, time) = (functions.all, weight(samples).saturating_add(unsampled));
        let down: Vec<_> =
            paths.iter().map(|path| (path.functions[path.start_up(&all)..].to_vec(), path.weight)).collect();
        let up = |path: &Path| path.functions[path.start_up(&all)..path.real_len].iter().rev().copied().collect();
        let up: Vec<_> = paths.iter().map(|path| (up(path), path.weight)).collect();
        let mut profile = Self {
            samples: samples.iter().map(|sample| sample.count).sum(),
            cut_samples: cut.map(|sample| sample.count).sum(),
            time,
            callers: tree(&up, &all, time),
            tree: tree(&down, &all, time),
            lines: lines
                .into_iter()
                .map(|((file, line, function), self_time)| HotLine { file, line, function, self_time })
                .collect(),
            by_region: by_region
                .into_iter()
                .map(|((place, id), self_time)| (place, Function { self_time, ..all[id as usize].clone() }))
                .collect(),
            functions: all.into_iter().filter(|function| function.total > 0).collect(),
        };
        profile.functions.sort_by_key(|function| {
            (Reverse((function.self_time, function.total)), function.name.clone(), function.module.clone())
        });
        profile
            .lines
            .sort_by_key(|line| (Reverse(line.self_time), line.file.clone(), line.line, line.function.clone()));
        let mut of_place = HashMap::<u32, u64>::default();
        profile
            .by_region
            .iter()
            .for_each(|(place, function)| *of_place.entry(*place).or_default() += function.self_time);
        profile.by_region.sort_by_key(|(place, function)| {
            (
                Reverse(of_place[place]),
                *place,
                Reverse(function.self_time),
                function.name.clone(),
                function.module.clone(),
            )
        });
        profile
    }
}

impl Path {
    /// How many functions come before `main` or a thread's routine: the program's entry, and then libc's.
    fn start_up(&self, functions: &[Function]) -> usize {
        let is_libc = |id: &u32| {
            let Function { name, module, .. } = &functions[*id as usize];
            ["libc.so", "libc-2", "libpthread"].iter().any(|start| module.starts_with(start))
                || name.starts_with("__libc_start")
        };
        let callers = &self.functions[..self.real_len.saturating_sub(1)];
        match callers.iter().skip(1).take_while(|id| is_libc(id)).count() {
            _ if callers.first().is_some_and(|id| &*functions[*id as usize].name == CUT) => 0,
            0 => 0,
            count => (count + 1).min(3),
        }
    }
}

fn tree(paths: &[(Vec<u32>, u64)], functions: &[Function], time: u64) -> Vec<(usize, Function)> {
    type Branch<'a> = (usize, Function, Vec<&'a (Vec<u32>, u64)>);
    fn branches<'a>(
        paths: Vec<&'a (Vec<u32>, u64)>,
        depth: usize,
        functions: &[Function],
        time: u64,
    ) -> Vec<Branch<'a>> {
        let mut branches = HashMap::<u32, Branch<'a>>::default();
        for path @ (ids, weight) in paths.into_iter().filter(|(ids, _)| depth < ids.len()) {
            let empty =
                || (depth, Function { self_time: 0, total: 0, ..functions[ids[depth] as usize].clone() }, Vec::new());
            let (_, function, members) = branches.entry(ids[depth]).or_insert_with(empty);
            function.total += weight;
            function.self_time += if ids.len() == depth + 1 { *weight } else { 0 };
            members.push(path);
        }
        let mut branches: Vec<_> =
            branches.into_values().filter(|(_, function, _)| function.total >= time / SMALLEST_BRANCH).collect();
        branches.sort_by_key(|(_, function, _)| {
            (function.total, Reverse((function.name.clone(), function.module.clone())))
        });
        branches
    }
    let (mut nodes, mut waiting) = (Vec::new(), branches(paths.iter().collect(), 0, functions, time));
    while let Some((depth, function, members)) = waiting.pop() {
        nodes.push((depth, function));
        waiting.extend(branches(members, depth + 1, functions, time));
    }
    nodes
}
