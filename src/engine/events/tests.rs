//! Which Events are written, and how many, on a paused clock.

use tokio::time::advance;

use super::{
    pending::{MAX_WAIT, REPEAT_AFTER},
    *,
};
use crate::{
    engine::history::tests::{count, disabled, refused, trigger},
    source::{Adjustment, Answer},
};

/// One check in which every write succeeds. Gives each Event as `OBJECT REASON NOTE`.
async fn check(budget: &mut EventBudget, triggers: &[Arc<TriggerState>]) -> Vec<String> {
    advance(CHECK_INTERVAL).await;
    let mut written = Vec::new();
    for batch in budget.choose(triggers.iter().map(|trigger| (trigger.clone(), ()))) {
        for pending in batch.events {
            let (name, event) = (&batch.trigger.object.name, &pending.event);
            written.push(format!("{name} {} {}", event.reason, event.note));
            pending.mark_done(&batch.trigger);
        }
    }
    written
}

fn checks_in(time: Duration) -> u64 {
    time.as_secs() / CHECK_INTERVAL.as_secs()
}

fn reasons(events: &[String]) -> Vec<&str> {
    events.iter().map(|event| event.split(' ').nth(1).unwrap()).collect()
}

fn fail_and_recover(triggers: &[Arc<TriggerState>]) {
    for trigger in triggers {
        trigger.record_call(&refused());
        trigger.record_call(&Ok(count(1.0)));
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_keda_has_no_event_for_is_written_and_only_once() {
    let (mut budget, triggers) = (EventBudget::new(), [trigger("shop", "worker")]);
    for outcome in [Ok(count(0.0)), Ok(count(400.0)), refused()] {
        triggers[0].record_call(&outcome);
    }
    assert_eq!(check(&mut budget, &triggers).await, [""; 0]);

    for answer in [count(400.0), disabled(400), count(400.0)] {
        triggers[0].record_call(&Ok(answer));
    }
    let events = check(&mut budget, &triggers).await;
    assert_eq!(reasons(&events), ["TriggerRecovered", "EntityDisabled", "TriggerRecovered"]);
    assert!(events[0].ends_with("Z). The cause was: refused"), "{events:?}");
    assert!(events[1].contains("(value 0, now inactive, 20"), "{events:?}");
    assert!(events[1].ends_with("Z): 400 count as 0"), "{events:?}");
    assert_eq!(check(&mut budget, &triggers).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_repeats_a_warning_and_nothing_routine() {
    let no_data =
        || Answer { adjustment: Some(Adjustment::new("NoData", "no data")), ..count(0.0) };
    let triggers = ["plain", "routine", "warned"].map(|name| trigger("shop", name));
    for (trigger, first) in triggers.iter().zip([count(4.0), no_data(), disabled(4)]) {
        trigger.record_call(&Ok(first));
    }
    let mut budget = EventBudget::new();
    assert_eq!(reasons(&check(&mut budget, &triggers).await), ["EntityDisabled"]);
    triggers[0].record_call(&Ok(no_data()));
    triggers[1].record_call(&Ok(count(4.0)));
    assert_eq!(reasons(&check(&mut budget, &triggers).await), ["NoData"]);
}

#[tokio::test(start_paused = true)]
async fn a_warning_that_lasts_is_repeated_before_kubernetes_deletes_it() {
    let (mut budget, triggers) = (EventBudget::new(), [trigger("shop", "worker")]);
    triggers[0].record_call(&Ok(disabled(400)));
    let mut events = Vec::new();
    for _ in 0..checks_in(REPEAT_AFTER * 5 / 2) {
        events.extend(check(&mut budget, &triggers).await);
    }
    assert_eq!(reasons(&events), ["EntityDisabled"; 3]);
    assert!(events[2].contains("still"), "{events:?}");
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_not_written_is_tried_again() {
    let (mut budget, triggers) = (EventBudget::new(), [trigger("shop", "worker")]);
    fail_and_recover(&triggers);
    assert_eq!(budget.choose([(triggers[0].clone(), ())].into_iter()).len(), 1);
    assert_eq!(reasons(&check(&mut budget, &triggers).await), ["TriggerRecovered"]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_ten_thousand_makes_a_bounded_number_of_writes_and_holds_up_no_other_event() {
    let outage = (0..10_000).map(|nth| trigger(&format!("team-{}", nth % 100), &nth.to_string()));
    let mut triggers: Vec<_> = outage.collect();
    fail_and_recover(&triggers);
    let mut budget = EventBudget::new();
    let mut written = check(&mut budget, &triggers).await.len();
    assert_eq!(written, BURST as usize);

    triggers.push(trigger("team-7", "other"));
    fail_and_recover(&triggers[10_000..]);
    let events = check(&mut budget, &triggers).await;
    assert!(events.iter().any(|event| event.starts_with("other ")), "{events:?}");
    written += events.len();

    for _ in 0..checks_in(MAX_WAIT) {
        written += check(&mut budget, &triggers).await.len();
    }
    assert!((1_200..=1_250).contains(&written), "{written}");
    assert_eq!(check(&mut budget, &triggers).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn noisy_objects_have_few_events_of_which_the_last_is_true_and_starve_no_quiet_one() {
    let mut budget = EventBudget::new();
    let noisy = [trigger("shop", "noisy")];
    let mut events = Vec::new();
    for _ in 0..checks_in(OBJECT_INTERVAL * 5) {
        noisy[0].record_call(&Ok(count(1.0)));
        noisy[0].record_call(&Ok(disabled(1)));
        events.extend(check(&mut budget, &noisy).await);
    }
    assert_eq!(events.len(), OBJECT_BURST as usize + 4);
    noisy[0].record_call(&Ok(count(1.0)));
    for _ in 0..checks_in(OBJECT_INTERVAL) {
        events.extend(check(&mut budget, &noisy).await);
    }
    assert_eq!(reasons(&events).last(), Some(&"TriggerRecovered"));

    // Together these want more than the whole rate, and their changes are always the newest.
    let mut triggers: Vec<_> = (0..30).map(|nth| trigger("shop", &nth.to_string())).collect();
    for _ in 0..10 {
        fail_and_recover(&triggers);
        check(&mut budget, &triggers).await;
    }
    triggers.push(trigger("shop", "quiet"));
    fail_and_recover(&triggers[30..]);
    advance(Duration::from_secs(1)).await;
    fail_and_recover(&triggers[..30]);
    assert!(check(&mut budget, &triggers).await[0].starts_with("quiet "));
}
