//! Rule 6: the scaler beside a reader that does what KEDA's built-in trigger does, on random fleets
//! with random faults. `docs/architecture.md` states what this holds. A failure prints its seed.

use std::collections::BTreeMap;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{
    world::{BACK_OFF, CREDENTIALS, Poll, ROUND, Subject, TimedFault, World, round_at},
    *,
};
use crate::base::Quality;

const SEEDS: u64 = 100;
/// How long a throttle that asks for no particular delay pauses calls.
const PAUSE: Duration = seconds(2);

struct Trial<'a> {
    world: &'a World,
    subject: &'a Subject,
    round: usize,
    poll: Poll,
}

/// How the scaler did beside the built-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standoff {
    BothTrue,
    BothTrueAfterRetries,
    BothTrueAfterThrottle,
    OnlyScalerTrue,
    NeitherTrue,
    /// The built-in took a partial count for the whole.
    PartialMarked,
    PartialRefused,
    // In the rest, only the built-in had the true number.
    StaleInOwnFault,
    Unconfirmed,
    JustRefused,
}

impl Trial<'_> {
    fn asked(&self) -> Duration {
        ROUND * self.round as u32 + self.subject.poll_at
    }

    /// The faults that met the subject's own requests during the poll, or paused it.
    fn faults(&self) -> impl Iterator<Item = &TimedFault> {
        let ended = self.asked() + self.poll.scaler.1;
        self.world.faults_of(self.subject, self.asked().saturating_sub(PAUSE + LATENCY)..ended)
    }

    /// Holds for every answer, whatever the built-in got.
    fn check_honesty(&self) -> Result<(), &'static str> {
        let (Ok(reading), _) = &self.poll.scaler else { return Ok(()) };
        let read_in = round_at(self.poll.read_at);
        let truth_then = self.world.truth(self.subject, read_in).ok_or("a value of nothing")?;
        // A listing can span two rounds, and then mixes their counts.
        let may_be_mixed = self.subject.is_regex && read_in != self.round;
        if reading.quality.is_lower_bound() {
            if reading.value <= self.subject.activation {
                return Err("a lower bound that does not activate");
            }
            if reading.value > truth_then && !may_be_mixed {
                return Err("a lower bound that is too high");
            }
        } else if reading.value != truth_then && !may_be_mixed {
            return Err("a part passes for the whole");
        }
        if read_in != self.round && !reading.quality.is_stale() {
            return Err("an old value passes for the present");
        }
        Ok(())
    }

    fn compare(&self) -> Result<Standoff, &'static str> {
        let Poll { scaler: (answer, took), direct: (direct, direct_took), .. } = &self.poll;
        let truth = self.world.truth(self.subject, self.round);
        let quality = answer.as_ref().ok().map(|reading| &reading.quality);
        let is_true = answer.as_ref().is_ok_and(|reading| Some(reading.value) == truth);
        if self.world.is_partial(self.subject, self.round) {
            return Ok(if answer.is_ok() {
                Standoff::PartialMarked
            } else {
                Standoff::PartialRefused
            });
        }
        if direct.is_none() || *direct != truth {
            return Ok(if is_true { Standoff::OnlyScalerTrue } else { Standoff::NeitherTrue });
        }
        let was_throttled = self.faults().any(TimedFault::is_namespace_wide);
        // A first listing that does not activate is made twice.
        let is_listed_twice = self.subject.is_regex && truth <= Some(self.subject.activation);
        // After a throttle or a time-out the two sides retry out of step, so the fault can end just as
        // the scaler begins its longest pause.
        let margin = match (was_throttled, self.faults().any(TimedFault::is_hang)) {
            (true, _) => BACK_OFF[2] + PAUSE * 2,
            (false, true) => BACK_OFF[2],
            (false, false) => REFRESH,
        };
        let allowed = *direct_took * if is_listed_twice { 2 } else { 1 } + margin;
        if *took > allowed {
            return Err("too late");
        }
        match quality {
            Some(Quality::Stale { .. }) if self.faults().next().is_none() => {
                Err("stale, though its own reads work")
            }
            Some(Quality::Stale { .. }) => Ok(Standoff::StaleInOwnFault),
            _ if is_true && was_throttled => Ok(Standoff::BothTrueAfterThrottle),
            _ if is_true && *direct_took > BACK_OFF[0] => Ok(Standoff::BothTrueAfterRetries),
            _ if is_true => Ok(Standoff::BothTrue),
            Some(Quality::LowerBound(_)) if self.subject.is_regex => Ok(Standoff::Unconfirmed),
            // A refusal is reported at once, and for one refresh. The other reader can miss it by chance.
            None if *answer == Err(ErrorKind::Denied)
                && self.faults().any(TimedFault::is_refusal) =>
            {
                Ok(Standoff::JustRefused)
            }
            _ => Err("only the built-in has the true number"),
        }
    }
}

/// Runs each seed on a paused clock of its own. These are the longest unit tests and among the last to
/// start, so the seeds are shared among threads.
fn for_each_seed(seeds: u64, test: impl AsyncFn(u64) + Sync) {
    const THREADS: usize = 4;
    let run = |seed| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap().block_on(test(seed));
    };
    std::thread::scope(|scope| {
        for first in 0..THREADS as u64 {
            scope.spawn(move || (first..seeds).step_by(THREADS).for_each(run));
        }
    });
}

#[test]
fn whenever_the_built_in_gets_a_true_number_so_does_the_scaler_and_no_answer_misleads() {
    let (tally, faults) = (Mutex::new(BTreeMap::<_, usize>::new()), Mutex::new(Vec::new()));
    for_each_seed(SEEDS, async |seed| {
        let world = World::random(&mut Rng::with_seed(seed));
        for (round, polls) in world.run(|_| Vec::new()).await.into_iter().enumerate() {
            for (subject, poll) in world.subjects.iter().zip(polls) {
                let trial = Trial { world: &world, subject, round, poll };
                match trial.check_honesty().and_then(|()| trial.compare()) {
                    Ok(standoff) => *tally.lock().entry(standoff).or_default() += 1,
                    Err(fault) => faults.lock().push(format!(
                        "{fault}: seed {seed}, round {round}, truth {:?}: {subject:?} {:?} {:?}",
                        world.truth(subject, round),
                        trial.poll,
                        trial.faults().collect::<Vec<_>>(),
                    )),
                }
            }
        }
    });
    let (tally, faults) = (tally.into_inner(), faults.into_inner());
    println!("{tally:?}");
    assert!(faults.is_empty(), "{} polls:\n{}", faults.len(), faults.join("\n"));
    for (standoff, least) in [
        (Standoff::BothTrue, 2_000),
        (Standoff::BothTrueAfterRetries, 200),
        (Standoff::BothTrueAfterThrottle, 100),
        (Standoff::OnlyScalerTrue, 20),
        (Standoff::PartialMarked, 50),
        (Standoff::PartialRefused, 50),
        (Standoff::StaleInOwnFault, 20),
    ] {
        assert!(tally[&standoff] >= least, "the cases are too tame: {tally:?}");
    }
}

#[test]
fn broken_neighbours_change_no_answer_of_a_healthy_trigger() {
    for_each_seed(SEEDS / 6, async |seed| {
        let mut world =
            World { faults: Vec::new(), churns: false, ..World::random(&mut Rng::with_seed(seed)) };
        // Whether a stale value covers a partial count depends on the second at which it was read.
        world.subjects.iter_mut().for_each(|subject| subject.max_stale = Duration::ZERO);
        let neighbours = |bus: &Arc<Bus>| {
            let kinds = (0..40).flat_map(|number| {
                let credential = number % CREDENTIALS;
                bus.set(&format!("broken{number}/s"), 1);
                [
                    bus.named(CREDENTIALS + number, &queue(number)),
                    bus.regex(CREDENTIALS + number, "q"),
                    bus.named(credential, &format!("missing{number}")),
                    bus.named(credential, &format!("broken{number}/s")),
                ]
            });
            kinds.collect()
        };
        let (alone, beside) = (world.run(|_| Vec::new()).await, world.run(neighbours).await);
        for (alone, beside) in alone.iter().flatten().zip(beside.iter().flatten()) {
            let value = |poll: &Poll| poll.scaler.0.clone().map(|reading| reading.value);
            assert_eq!(value(alone), value(beside), "seed {seed}");
            assert!(
                beside.scaler.1 <= alone.scaler.1 + millis(500),
                "seed {seed}: {alone:?} {beside:?}"
            );
        }
    });
}
