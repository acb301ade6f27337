//! Spreads heat over a plate, on two threads. `cargo xtask demo` records it.

use tachos_markers::{mark, name_thread, region};

const SIDE: usize = 512;
const STEPS: usize = 2000;

fn main() {
    std::thread::scope(|scope| {
        for (name, conductivity) in [("copper", 0.24), ("steel", 0.03)] {
            scope.spawn(move || {
                name_thread(name);
                println!("{name}: mean temperature {:.3}", simulate(conductivity));
            });
        }
    });
}

fn simulate(conductivity: f32) -> f32 {
    let _simulate = region("simulate");
    let (mut plate, mut next) = {
        let _setup = region("set up");
        let plate: Vec<_> = (0..SIDE * SIDE).map(|cell| if cell < SIDE { 100.0 } else { 20.0 }).collect();
        (plate.clone(), plate)
    };
    let mut mean = 0.0;
    for step in 1..=STEPS {
        let _step = region("step");
        diffuse(&plate, &mut next, conductivity);
        std::mem::swap(&mut plate, &mut next);
        if step % 10 == 0 {
            let _measure = region("measure");
            mean = (plate.iter().map(|cell| f64::from(*cell)).sum::<f64>() / plate.len() as f64) as f32;
        }
        if step % 500 == 0 {
            mark("checkpoint");
        }
    }
    mean
}

fn diffuse(plate: &[f32], next: &mut [f32], conductivity: f32) {
    let _diffuse = region("diffuse");
    for (rows, out) in plate.windows(3 * SIDE).step_by(SIDE).zip(next.chunks_mut(SIDE).skip(1)) {
        let (above, here, below) = (&rows[..SIDE], &rows[SIDE..2 * SIDE], &rows[2 * SIDE..]);
        for x in 1..SIDE - 1 {
            out[x] = here[x] + conductivity * (above[x] + below[x] + here[x - 1] + here[x + 1] - 4.0 * here[x]);
        }
    }
}
