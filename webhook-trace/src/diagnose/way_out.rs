//! The narrowest change that lets writes past a broken webhook, until its real fix is made.

use serde_json::json;

use super::{
    case::Case,
    requests,
    steps::{Change, Step},
    words::all,
};
use crate::{
    admission::exemption::Patch,
    model::{Keeper, Status, WebhookKind, WebhookSpec},
};

/// `Ignore` exempts only the calls that fail, so the webhook checks again as soon as it is back.
pub fn of(case: &Case) -> Option<Step> {
    let mut specs = case.failing_webhooks();
    if case.status != Status::Broken || !specs.iter().any(|spec| case.blocks(spec)) {
        return None;
    }
    let hangs = case.hangs();
    specs.retain(|spec| case.blocks(spec));
    let closed: Vec<_> = specs.iter().filter(|it| !it.fails_open()).collect();
    let names = all(specs.iter().map(|it| &it.webhook.name));
    let settings = match (closed.is_empty(), hangs) {
        (false, false) => "failurePolicy Ignore",
        (false, true) => "failurePolicy Ignore and a timeout of 1 s",
        (true, _) => "a timeout of 1 s",
    };
    let unchecked = specs.iter().map(|spec| {
        let is_mutating = spec.webhook.kind == WebhookKind::Mutating;
        let fate = if is_mutating {
            "unmutated"
        } else {
            "unchecked"
        };
        format!(
            "{} goes {fate}",
            requests::describe(spec, case.facts.cluster)
        )
    });
    let mut unchecked: Vec<_> = unchecked.collect();
    unchecked.dedup();
    let advice = format!(
        "To let writes through meanwhile, set {settings} on {names}. For as long as calls fail, {}.",
        unchecked.join("; ")
    );
    let patches = specs.iter().map(|spec| (&spec.webhook, patch(spec, hangs)));
    let change = Change::of_webhooks(advice, "Review those writes afterwards.", patches);
    Some(Step::WayOut(change, reverters(&specs)))
}

fn patch(spec: &WebhookSpec, hangs: bool) -> Patch {
    let name = json!({"name": spec.webhook.name});
    let (mut apply, mut undo) = (name.clone(), name);
    if !spec.fails_open() {
        (apply["failurePolicy"], undo["failurePolicy"]) = ("Ignore".into(), "Fail".into());
    }
    if hangs {
        (apply["timeoutSeconds"], undo["timeoutSeconds"]) = (1.into(), spec.timeout_seconds.into());
    }
    Patch { apply, undo }
}

fn reverters(specs: &[&WebhookSpec]) -> String {
    let mut keepers: Vec<_> = specs.iter().flat_map(|it| &it.keepers).collect();
    keepers.sort();
    keepers.dedup();
    let sentences = keepers.iter().map(|keeper| match keeper {
        Keeper::Operator(name) => {
            format!("Expect {name} to revert the patch within seconds, unless you pause it.")
        }
        Keeper::Program(name) => {
            format!("If {name} is a running operator, it reverts the patch within seconds.")
        }
        Keeper::ArgoCd(name) => {
            format!("Argo CD ({name}) reverts the patch when it syncs, and at once under selfHeal.")
        }
        Keeper::Flux(name) => {
            format!("Flux ({name}) may revert the patch when it reconciles, unless you suspend it.")
        }
        Keeper::Helm(name) => format!(
            "The next helm upgrade {name} reverts the patch, or with Helm 4 refuses to run."
        )
        .replace("  ", " "),
    });
    let text = sentences.collect::<Vec<_>>().join(" ");
    if text.is_empty() {
        "Nothing is known to revert the patch.".to_owned()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        diagnose::tests::scene::Scene,
        model::{
            Keeper,
            Outcome::{Refused, SynTimeout},
        },
    };

    fn gating() -> Scene {
        Scene::new().gates(&["secrets"])
    }

    #[test]
    fn it_needs_the_failure_to_be_seen_and_not_its_cause() {
        let [patch, undo] = &gating()
            .at_caller(SynTimeout)
            .way_out("broken dropped_in_network?")[..]
        else {
            panic!("expected a patch and its undo");
        };
        assert!(
            patch.contains(r#""failurePolicy":"Ignore","name":"a.shop.io","timeoutSeconds":1"#)
        );
        assert!(undo.contains(r#""failurePolicy":"Fail","name":"a.shop.io","timeoutSeconds":10"#));
        let refused = gating()
            .listens(&[])
            .on_both(Refused)
            .way_out("broken not_listening");
        assert!(!refused[0].contains("timeoutSeconds"), "{refused:?}");
    }

    #[test]
    fn no_command_is_printed_for_what_may_be_over_or_blocks_nothing() {
        let ignored = gating().objects(|it| it.specs[0].webhook.failure_policy = "Ignore".into());
        for (scene, expected) in [
            (
                gating().no_agents().pasted("context deadline exceeded"),
                "broken unexplained?",
            ),
            (
                gating().ago(90).at_caller(SynTimeout).ago(30).answers(),
                "recovered dropped_in_network?",
            ),
            (
                gating().ago(90).at_caller(SynTimeout).counted(9, &[]),
                "broken dropped_in_network?",
            ),
            (ignored.at_caller(SynTimeout), "broken dropped_in_network?"),
        ] {
            assert_eq!(scene.way_out(expected), [""; 0]);
        }
    }

    #[test]
    fn it_covers_the_webhooks_of_the_blocked_write_and_no_other() {
        let with = |scene: Scene, name: &str, resource: &str| {
            let mut spec = Scene::new().gates(&[resource]).evidence.backends[0].specs[0].clone();
            (spec.webhook.name, spec.keepers) = (name.into(), vec![Keeper::ArgoCd("shop".into())]);
            scene.objects(|it| it.specs.push(spec))
        };
        let scene = || {
            with(
                with(gating(), "next.io", "secrets"),
                "apart.io",
                "ingresses",
            )
            .at_caller(SynTimeout)
        };
        let counted = scene().timed_out(1).way_out("broken dropped_in_network?");
        assert!(
            counted[0].contains("next.io") && !counted[0].contains("apart.io"),
            "{counted:?}"
        );
        assert!(scene().way_out("broken dropped_in_network?")[0].contains("apart.io"));
        scene()
            .answer()
            .says("Argo CD (shop) reverts")
            .says("of secrets goes unchecked");
    }
}
