# Each paper's preprocessing, for `recbole-cdsr build --preset`.
abxi: {users: in_all_domains, min_item_events: 5, max_length: 50, single_pass: true}
ca-cdsr: {users: in_all_domains, min_item_events: 10, min_user_events: 10, min_domain_events: 3, single_pass: true}
