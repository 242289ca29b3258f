//! Random faults under random triggers. A failure prints its seed.

use fastrand::Rng;
use futures::future::join_all;

use super::*;

const SEEDS: u64 = 12;
const ENTITIES: u64 = 240;
const CREDENTIALS: u64 = 4;
/// Matches the entities 0 to 9.
const PATTERN: &str = "^q0000";
/// The longest back-off, after the longest stall.
const RECOVERY: Duration = seconds(41);

struct TestTrigger<P: Planner> {
    handle: Arc<Handle<P>>,
    credential: u64,
    entities: Vec<u64>,
    max_stale: Duration,
}

/// Faults come in spells, so that some outlast the stale rule.
fn misbehave(cloud: &FakeCloud, mut rng: Rng) {
    let mut spell = (Instant::now(), 0);
    cloud.behave(move |seen| {
        if seen.at > spell.0 {
            spell = (seen.at + seconds(rng.u64(1..80)), rng.choice([0, 10, 50, 100]).unwrap());
        }
        if rng.u32(0..100) >= spell.1 {
            return Behaviour::Answer;
        }
        let entity = rng.choice(&seen.entities).copied();
        match rng.u32(0..8) {
            0 => Behaviour::fail(ErrorKind::Throttled),
            1 | 2 => Behaviour::fail(ErrorKind::Unavailable),
            3 => Behaviour::Fail(seconds(10), ErrorKind::Unavailable.error("stalled")),
            4 => Behaviour::fail(rng.choice([ErrorKind::Denied, ErrorKind::Invalid]).unwrap()),
            5 => Behaviour::Omit(rng.u64(10..ENTITIES)),
            _ => Behaviour::Spoil(entity.unwrap_or_else(|| rng.u64(0..ENTITIES))),
        }
    });
}

/// A reading must be one that the cloud gave: of the trigger's entities, all of them, to its
/// credential, and within the stale rule.
fn check<P: Planner<Value: Stamped>>(
    cloud: &FakeCloud,
    trigger: &TestTrigger<P>,
    asked: Instant,
    reading: &Reading<P::Value>,
) {
    let stamps = reading.value.stamps();
    assert_eq!(stamps.iter().map(|stamp| stamp.entity).collect::<Vec<_>>(), trigger.entities);
    let refresh = trigger.handle.entry.refresh;
    for stamp in stamps {
        assert_eq!(stamp.credential, trigger.credential);
        let served = cloud.start + stamp.served;
        match reading.stale_because {
            None => assert!(asked < served + refresh),
            Some(_) => assert!(served.elapsed() <= refresh + trigger.max_stale),
        }
    }
}

/// Returns how many calls were answered fresh, answered stale, and failed.
async fn run<P: Planner<Value: Stamped>>(
    cloud: &FakeCloud,
    triggers: &[TestTrigger<P>],
    rng: &mut Rng,
    paced: bool,
) -> [usize; 3] {
    let mut looks: Vec<_> =
        triggers.iter().filter(|_| rng.bool()).map(|trigger| trigger.handle.watch()).collect();
    misbehave(cloud, rng.fork());

    let outcomes = Mutex::new([0; 3]);
    let pollers = triggers.iter().map(|trigger| {
        let (mut rng, outcomes) = (rng.fork(), &outcomes);
        async move {
            while cloud.start.elapsed() < seconds(200) {
                sleep(Duration::from_millis(rng.u64(0..30_000))).await;
                let asked = Instant::now();
                let outcome = trigger.handle.read(trigger.max_stale, asked + CALL_TIMEOUT).await;
                assert!(asked.elapsed() <= CALL_TIMEOUT);
                if let Ok(reading) = &outcome {
                    check(cloud, trigger, asked, reading);
                }
                outcomes.lock()
                    [outcome.map_or(2, |reading| reading.stale_because.is_some().into())] += 1;
            }
        }
    });
    join_all(pollers).await;

    // With the calls over, and the reads that they started, only the rate limit decides.
    sleep(RECOVERY).await;
    let mut seen = cloud.take_seen();
    let streams_only = cloud.seen_in(seconds(60)).await;
    for (index, first) in streams_only.iter().enumerate().filter(|_| paced) {
        for (later, last) in streams_only[index..].iter().enumerate() {
            assert!(later as f64 <= RATE * ((last.at - first.at).as_secs_f64() + 1.0));
        }
    }
    seen.extend(streams_only);
    for throttled in cloud.throttled_at.lock().iter() {
        assert!(!seen.iter().any(|seen| *throttled < seen.at && seen.at < *throttled + seconds(2)));
    }

    cloud.behave(|_| Behaviour::Answer);

    sleep(RECOVERY + triggers[0].handle.entry.refresh).await;
    for watch in &mut looks {
        watch.changed().await;
        assert!(
            watch.latest(MAX_STALE).unwrap().is_ok_and(|reading| reading.stale_because.is_none())
        );
    }
    for trigger in triggers {
        let (asked, reading) = (Instant::now(), call(&trigger.handle).await.unwrap());
        assert!(reading.stale_because.is_none());
        check(cloud, trigger, asked, &reading);
    }
    outcomes.into_inner()
}

async fn for_each_seed<P: Planner<Value: Stamped>>(
    paced: bool,
    open: impl Fn(&Arc<FakeCloud>, u64, &mut Rng) -> (Arc<Handle<P>>, Vec<u64>),
) {
    let mut totals = [0; 3];
    for seed in 0..SEEDS {
        println!("seed {seed}");
        fastrand::seed(seed);
        let (cloud, mut rng) = (FakeCloud::with(0..ENTITIES), Rng::with_seed(seed));
        let triggers = (0..rng.usize(1..60)).map(|_| {
            let credential = rng.u64(0..CREDENTIALS);
            let (handle, entities) = open(&cloud, credential, &mut rng);
            TestTrigger {
                handle,
                credential,
                entities,
                max_stale: seconds(rng.choice([0, 10, 60]).unwrap()),
            }
        });
        let outcomes = run(&cloud, &triggers.collect::<Vec<_>>(), &mut rng, paced).await;
        totals = std::array::from_fn(|kind| totals[kind] + outcomes[kind]);
    }
    assert!(
        totals.iter().all(|count| *count > 100),
        "each outcome should be met often: {totals:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn service_bus_readings_stay_true_paced_and_recover() {
    for_each_seed(true, |cloud, credential, rng| match (rng.u32(0..10), rng.u64(0..ENTITIES)) {
        (0, _) => (cloud.regex(credential, PATTERN), (0..10).collect()),
        (_, entity) => (cloud.queue(credential, entity), vec![entity]),
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn monitoring_readings_stay_true_and_recover() {
    for_each_seed(false, |cloud, credential, rng| {
        let entity = rng.u64(0..30);
        (cloud.subscription(credential, entity), vec![entity])
    })
    .await;
}
