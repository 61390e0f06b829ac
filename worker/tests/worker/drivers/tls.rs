//! `sslmode` and `sslrootcert` against servers whose certificate is issued by a private CA.

use crate::fixture::{Fixture, assert_contains_all};

test_on_servers!([postgres, mariadb, mysql] sslmode_controls_encryption_and_verification);

async fn sslmode_controls_encryption_and_verification(mut fixture: Fixture) {
    let cipher = match &*fixture.database.dialect().to_string() {
        "postgres" => "select 1, coalesce(cipher, '') from pg_stat_ssl where pid = pg_backend_pid()",
        _ => "show session status like 'Ssl_cipher'",
    };
    let (url, ca_path) = (fixture.database.url().to_string(), testkit::ca_path());
    let verified = format!("?sslmode=verify-full&sslrootcert={}", std::path::Path::new(&ca_path).display());
    for (query, is_encrypted) in
        [("", true), ("?sslmode=disable", false), ("?ssl-mode=REQUIRED", true), (&verified, true)]
    {
        fixture.reconfigure(&format!("{url}{query}"), "");
        let row = fixture.run_sql(cipher).await.unwrap().result_set.unwrap().rows.remove(0);
        assert_eq!(row[1].as_deref() != Some(""), is_encrypted, "{query}");
    }
    fixture.reconfigure(&format!("{url}?sslmode=verify-full"), "");
    assert_contains_all(&fixture.run_sql("select 1").await.unwrap_err(), &["cannot connect", "certificate"]);
}
