//! URLs that list several hosts, such as `postgres://app@db1:5432,db2:5432/shop`.

/// Returns one URL for each host in `url`, in order. A URL with one host is returned unchanged.
pub fn split_hosts(url: &str) -> Vec<String> {
    let authority_start = url.find("://").map_or(0, |index| index + "://".len());
    let rest = &url[authority_start..];
    let authority = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    let (prefix, rest) = url.split_at(authority_start + authority.rfind('@').map_or(0, |index| index + 1));
    let (hosts, suffix) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    hosts.split(',').map(|host| format!("{prefix}{host}{suffix}")).collect()
}

#[cfg(test)]
mod tests {
    use super::split_hosts;

    #[test]
    fn only_commas_between_hosts_split_a_url() {
        assert_eq!(
            split_hosts("postgres://u:p,w@a:1,[::1]:2/d,b?x=1,2"),
            ["postgres://u:p,w@a:1/d,b?x=1,2", "postgres://u:p,w@[::1]:2/d,b?x=1,2"]
        );
        assert_eq!(split_hosts("amqp://a,b"), ["amqp://a", "amqp://b"]);
        assert_eq!(split_hosts("postgres:///d?user=a@b,c"), ["postgres:///d?user=a@b,c"]);
    }
}
