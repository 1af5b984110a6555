use std::net::Ipv4Addr;

use ringmq_log::format::archive::Stored;

use super::*;

const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const THERE: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));

/// From text such as `allow ann read prefixed pay`.
fn acl(text: &str) -> Acl {
    let [permission, user, operation, pattern, name] = text.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{text}");
    };
    Acl {
        user: user.to_owned(),
        kind: ResourceKind::Topic,
        pattern: pattern.parse().unwrap(),
        name: name.to_owned(),
        operation: operation.parse().unwrap(),
        permission: permission.parse().unwrap(),
        host: None,
    }
}

fn change(security: &mut Security, change: SecurityChange) -> Result<(), SecurityError> {
    security.decide(change)?.into_iter().for_each(|command| security.apply(command));
    Ok(())
}

fn with(acls: impl IntoIterator<Item = Acl>) -> Security {
    let mut security = Security::default();
    change(&mut security, SecurityChange::AddAcls(acls.into_iter().collect())).unwrap();
    security
}

fn secret_for(name: &str, rocketmq_secret: Update<Secret>) -> SecurityChange {
    let change = UserChange { name: name.to_owned(), rocketmq_secret, ..UserChange::default() };
    SecurityChange::User(change.into())
}

#[test]
fn a_denial_wins_and_only_allowances_imply_describing() {
    let from_there = Acl { host: Some(THERE), ..acl("deny * all literal *") };
    let acls = ["allow ann write prefixed pay", "deny ann write literal payroll"].map(acl);
    let security = with(acls.into_iter().chain([from_there]));
    let may = |user, address, operation, topic| {
        security.allows(user, address, operation, Resource::Topic(topic))
    };
    assert!(may("ann", HERE, Operation::Write, "payments"));
    assert!(!may("ann", HERE, Operation::Write, "payroll"));
    assert!(may("ann", HERE, Operation::Describe, "payroll"));
    assert!(!may("ann", HERE, Operation::Read, "payments"));
    assert!(!may("ann", HERE, Operation::Write, "pa"));
    assert!(!may("ann", THERE, Operation::Write, "payments"));
    assert!(!may("bob", HERE, Operation::Write, "payments"));
    assert!(!security.allows("ann", HERE, Operation::Write, Resource::Group("payments")));
}

#[test]
fn lookups_agree_with_a_scan_and_allocate_nothing() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let name = |random: &mut fastrand::Rng, longest| -> String {
        (0..random.usize(1..=longest))
            .map(|_| random.choice(['a', 'b', 'é', '*']).unwrap())
            .collect()
    };
    for _ in 0..300 {
        let acls: Vec<_> = (0..random.usize(..20))
            .map(|_| {
                let permission = if random.u8(..5) == 0 { "deny" } else { "allow" };
                let user = random.choice(["ann", "bob", "*"]).unwrap();
                let pattern = random.choice(Pattern::ALL).unwrap();
                acl(&format!("{permission} {user} read {pattern} {}", name(&mut random, 3)))
            })
            .collect();
        let security = with(acls.clone());
        let mut is_any_allowed = false;
        for _ in 0..30 {
            let name = Some(name(&mut random, 4));
            let filter = AclFilter { name, pattern: PatternFilter::Match, ..AclFilter::default() };
            let said: Vec<_> = acls
                .iter()
                .filter(|acl| acl.user != "bob" && filter.matches(acl))
                .map(|acl| acl.permission)
                .collect();
            let expected = !said.is_empty() && !said.contains(&Permission::Deny);
            let topic = Resource::Topic(filter.name.as_deref().unwrap());
            let allocations = allocation_counter::measure(|| {
                assert_eq!(security.allows("ann", HERE, Operation::Read, topic), expected);
            });
            assert_eq!(allocations.count_total, 0);
            is_any_allowed |= expected;
        }
        let any = security.allows_any("ann", HERE, Operation::Read, ResourceKind::Topic);
        assert!(any || !is_any_allowed, "{acls:?}");
    }
}

#[test]
fn some_topic_is_allowed_unless_denials_cover_every_allowance() {
    for (acls, expected) in [
        (&[][..], false),
        (&["allow ann write literal a"], true),
        (&["allow ann write literal ab", "deny * write prefixed a"], false),
        (&["allow ann write prefixed a", "deny ann write literal a"], true),
        (&["allow ann write literal *", "deny ann write prefixed *"], true),
        (&["allow ann write prefixed a", "deny ann all literal *"], false),
    ] {
        let security = with(acls.iter().copied().map(acl));
        let any = security.allows_any("ann", HERE, Operation::Write, ResourceKind::Topic);
        assert_eq!(any, expected, "{acls:?}");
    }
}

#[test]
fn a_snapshot_has_everything_and_a_new_user_is_not_the_old_one() {
    let mut security = with([acl("allow ann read literal a")]);
    let secret = || Update::Set(Secret::new("sesame"));
    change(&mut security, secret_for("ann", secret())).unwrap();
    let first = security.user("ann").unwrap().created;
    for step in
        [("ann", Update::Remove), ("ann", secret()), (ADMIN, secret()), (ADMIN, Update::Remove)]
    {
        change(&mut security, secret_for(step.0, step.1)).unwrap();
    }
    assert_ne!(security.user("ann").unwrap().created, first);
    for (user, quota) in [(None, 10), (Some("ann".to_owned()), 20)] {
        let quotas = QuotaChange { fetch_bytes: Update::Set(quota), ..QuotaChange::default() };
        change(&mut security, SecurityChange::Quotas(user, quotas)).unwrap();
    }

    let restored =
        Security::from(SecurityRecord::decode(&security.record().unwrap().encode()).unwrap());
    assert_eq!(format!("{restored:?}"), format!("{security:?}"));
    assert_eq!(restored.decoy_key(), security.decoy_key());
    assert_eq!(restored.user("ann"), security.user("ann"));
    assert!(!restored.awaits_admin());
    assert_eq!(
        ["ann", "bob"].map(|it| restored.quotas_of(Some(it)).fetch_bytes),
        [20, 10].map(Some)
    );
    let shown = format!("{restored:?}");
    assert!(!shown.contains("sesame") && !shown.contains("115, 101"), "{shown}");
}

#[test]
fn counts_and_names_are_bounded() {
    let mut security = Security::default();
    let many = (0..=20_000).map(|number| acl(&format!("allow ann read literal {number}")));
    let refusal = change(&mut security, SecurityChange::AddAcls(many.collect()));
    assert!(matches!(refusal, Err(SecurityError::TooMany(_))), "{refusal:?}");
    for name in ["", "*", " ann", "a\nb", &"a".repeat(256)] {
        let refusal = change(&mut security, secret_for(name, Update::Set(Secret::new("x"))));
        assert!(matches!(refusal, Err(SecurityError::Invalid(_))), "{name:?}");
    }
    assert!(security.record().is_none());
}
