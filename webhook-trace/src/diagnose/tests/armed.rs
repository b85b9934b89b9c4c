//! Adds to a scene what armed agents saw.

use jiff::SignedDuration;
use serde_json::json;

use super::scene::{Scene, ago, from};
use crate::{
    evidence::pasted::read_reason,
    model::{ArmedNode, Arming, Datapath, DatapathKind, PathProbe, Trail},
};

impl Scene {
    /// On the webhook's node.
    pub fn hides_drops(self, kind: DatapathKind) -> Self {
        let datapath = Datapath {
            kind,
            device: "dev0".into(),
            unseen: None,
            hides_drops: true,
            dropped: None,
        };
        self.worker(|it| it.datapaths.push(datapath))
    }

    /// The agent on the webhook's node starts.
    pub fn installed(self) -> Self {
        let time = self.time;
        self.worker(|it| {
            (it.started, it.backends[0].watched_since) = (time, time);
            it.backends[0].endpoints[0].watched_since = time;
        })
    }

    fn begin_arming(mut self) -> Self {
        self.evidence.armings.push(Arming {
            backends: vec![self.evidence.backends[0].backend.name.clone()],
            ..Arming::default()
        });
        self
    }

    /// Every agent, for the last so many seconds.
    pub fn armed(self, seconds: i64) -> Self {
        let mut scene = self.begin_arming();
        for agent in &scene.evidence.agents {
            let node = json!({"from": ago(seconds), "until": ago(0), "lost": 0, "is_partial": false, "trails": []});
            (scene.evidence.armings[0].nodes).insert(agent.status.node.clone(), from(node));
        }
        scene
    }

    pub fn refuses_arming(self, why: &str) -> Self {
        let mut scene = self.begin_arming();
        scene.evidence.armings[0].refusals = [("worker1".into(), why.into())].into();
        scene
    }

    pub fn armed_worker(mut self, edit: impl FnOnce(&mut ArmedNode)) -> Self {
        edit(self.evidence.armings[0].nodes.get_mut("worker1").unwrap());
        self
    }

    /// A SYN of the latest connection, a second ago.
    fn seen(mut self, node: &str, device: Option<&str>) -> Self {
        let trail = from(json!({
            "caller": "10.0.0.1:40000", "webhook": self.endpoint().address, "connection": self.connections.to_string(),
            "seq": self.connections, "is_dial": true, "is_local": device.is_none(), "device": device,
            "was_handled": false, "unhandled": [ago(1)],
        }));
        let nodes = &mut self.evidence.armings[0].nodes;
        nodes.get_mut(node).unwrap().trails.push(trail);
        self
    }

    pub fn sends(self) -> Self {
        self.seen("cp", None)
    }

    pub fn arrives(self, device: &str) -> Self {
        self.seen("worker1", Some(device))
    }

    /// Edits what arrived last.
    pub fn trail(self, edit: impl FnOnce(&mut Trail)) -> Self {
        self.armed_worker(|it| edit(it.trails.last_mut().unwrap()))
    }

    /// One more call is counted as timed out, within the next second.
    pub fn times_out_while_armed(mut self) -> Self {
        let mut rise = self.evidence.replicas[0].clone();
        rise.latest.time = self.time;
        rise.earlier = Some(rise.latest.clone());
        rise.latest.time += SignedDuration::from_secs(1);
        for counts in rise.latest.webhooks.values_mut() {
            counts.failed_closed += 1;
            counts.slower_than.iter_mut().for_each(|it| it.1 += 1);
        }
        self.evidence.armings[0].rises.push(rise);
        self
    }

    pub fn probe_hangs(mut self) -> Self {
        self.evidence.armings[0].probed = Some(self.time);
        let probe = PathProbe {
            endpoint: self.endpoint().address,
            failure: Some(read_reason("context deadline exceeded")),
        };
        self.objects(|it| it.probes.push(probe))
    }
}
