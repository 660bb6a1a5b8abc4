//! What each way to write a URL means, and how each mistake is refused.

use super::*;
use crate::engine::store::remote::tls::Roots;

fn parse(text: &str) -> Result<Url, String> {
    Url::parse(text, Path::new("/absent")).unwrap_or_else(|| panic!("{text} is no URL"))
}

/// Each line is `left => right`.
fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.lines().map(|line| line.trim().split_once(" => ").unwrap())
}

#[test]
fn each_form_leads_to_the_same_parts() {
    for (text, shown) in rows(
        r#"postgres://me:p@ss/w%3Ard@a,[::1]:7/ids => postgres://me@a:5432,[::1]:7/ids
        "postgres://a/ids" => postgres://a:5432/ids
        'MySQL://a/ids' => mysql://a:3306/ids
        postgres://a, b:7 => postgres://a:5432,b:7/
        postgres://?host=a,b&port=1,2&user=me&dbname=ids => postgres://me@a:1,b:2/ids
        postgres://a,b/ids?port=7 => postgres://a:7,b:7/ids
        postgres://a:7/ids?host=b,::1 => postgres://b:7,[::1]:7/ids
        postgres://a/ids?hostaddr=10.0.0.1 => postgres://10.0.0.1:5432/ids
        postgres:///ids?host=/run/pg => postgres://%2Frun%2Fpg:5432/ids
        postgres://:7/ids?host=%2Frun%2Fpg => postgres://%2Frun%2Fpg:7/ids
        postgres://%2Frun%2Fpg:7,b/ids => postgres://%2Frun%2Fpg:7,b:5432/ids
        postgres://a/ids?options=-c%20search_path%3Dx,y => postgres://a:5432/ids?currentSchema=x,y
        postgres://a/ids?options=--search-path=x => postgres://a:5432/ids?currentSchema=x
        jdbc:postgresql:ids?user=me@corp => postgresql://me@corp@localhost:5432/ids
        jdbc:postgresql://a/ids?options=-c+search_path=x => postgresql://a:5432/ids?currentSchema=x
        jdbc:mysql:replication://a,b/ids?useSSL=false&amp;table=t => mysql://a:3306,b:3306/ids?sslmode=disable&table=t
        jdbc:mariadb:sequential://a,b/ids => mariadb://a:3306,b:3306/ids
        mysql://me@localhost/ids?socket=(/run/my.sock) => mysql://me@%2Frun%2Fmy.sock:3306/ids
        mysql://me@(/run/my.sock)/ids => mysql://me@%2Frun%2Fmy.sock:3306/ids
        mysql://a/ids?target_session_attrs=primary => mysql://a:3306/ids
        mysql://me%3As3cret@a/ids => mysql://me%3A(hidden)@a:3306/ids
        postgresql://a/ids?schema=public&pgbouncer=true&connection_limit=1 => postgresql://a:5432/ids?currentSchema=public
        postgresql://a/ids?schema=My,%22Ids => postgresql://a:5432/ids?currentSchema="My,""Ids"
        postgresql+psycopg2://a/ids?options=-c+search_path%3Dx => postgresql://a:5432/ids?currentSchema=x
        mysql+pymysql://a/ids?charset=utf8mb4 => mysql://a:3306/ids
        mariadb+mariadbconnector://a/ids => mariadb://a:3306/ids
        mysql2://a/ids?pool=5&timeout=5000&encoding=utf8mb4&reconnect=true => mysql://a:3306/ids
        trilogy://a?database=ids&username=me => mysql://me@a:3306/ids
        postgis://a/ids?schema_search_path=x,y&pool=5 => postgres://a:5432/ids?currentSchema=x,y
        etcd://a/env=prod/ids => etcd://a:2379/env=prod/ids
        etcd://a/ids;password=s3cret => etcd://a:2379/(hidden)"#,
    ) {
        assert_eq!(parse(text).map(|url| url.to_string()).as_deref(), Ok(shown), "{text}");
    }
    assert_eq!(parse(" mysql://a/ids\n"), parse("mysql://a/ids"));
}

#[test]
fn a_password_is_read_as_its_driver_reads_it() {
    for (text, password) in rows(
        "postgres://me:p@ss/w%3Ard@a/ids => p@ss/w:rd
        postgres://me:a?b+c@a/ids?sslmode=disable => a?b+c
        postgres://me:YQ==@a/ids => YQ==
        postgres://me:p@ss@a/ids?application_name=x@y => p@ss
        postgres://a/ids?password=a+b%26c;d=e => a+b&c;d=e
        jdbc:postgresql://a/ids?password=a+b => a b
        jdbc:mysql://a:3306/ids?user=me&password=p@ss => p@ss
        jdbc:mariadb://a/ids?password=a+b => a+b",
    ) {
        assert_eq!(parse(text).unwrap().password.unwrap().expose(), password, "{text}");
    }
}

#[test]
fn each_way_to_ask_for_tls_has_its_mode() {
    for (text, mode) in rows(
        "postgres://a => prefer
        mysql://a => prefer
        jdbc:mariadb://a => prefer
        etcd://a => off
        postgresql+asyncpg://a?ssl=require => verify-full
        postgres://a?sslaccept=strict => verify-full
        postgres://a?sslmode=require&sslaccept=accept_invalid_certs => no-verify
        postgres://a?sslmode=verify-full&sslaccept=accept_invalid_certs => verify-full
        mysql://a?sslaccept=accept_invalid_certs => no-verify
        mysql+pymysql://a?ssl_ca=ca&ssl_verify_identity=true => verify-full
        mysql2://a?sslca=ca&ssl_mode=verify_ca => verify-ca-only
        postgres://a?sslmode=disable&sslrootcert=ca => off
        postgres://a?sslmode=disable&sslmode=require => verify-full
        postgres://a?sslmode=verify-ca&sslrootcert=ca => verify-full
        mysql://a?sslmode=verify-ca&sslrootcert=ca => verify-full
        etcd://a?sslrootcert=ca => verify-full
        mysql://a?sslcert=c&sslkey=k => verify-full
        postgres://a?sslmode=allow => prefer
        postgres://a?sslmode=no-verify => no-verify
        postgres://a?sslmode=no-verify&sslrootcert=ca => verify-ca-only
        postgres://a?sslmode=verify-ca-only => verify-full
        postgres://a?sslmode=verify-ca-only&sslrootcert=system => verify-full
        postgres://a?channel_binding=require => no-verify
        jdbc:postgresql://a?ssl => verify-full
        jdbc:postgresql://a?ssl=false => prefer
        jdbc:postgresql://a?sslmode=require => verify-full
        mysql://a?ssl-mode=required => no-verify
        mysql://a?ssl-ca=ca => verify-ca-only
        mysql://a?ssl-mode=VERIFY_IDENTITY&ssl-ca=ca => verify-full
        jdbc:mysql://a => prefer
        jdbc:mysql://a?useSSL=true => prefer
        jdbc:mysql://a?useSSL=false&requireSSL=true => off
        jdbc:mysql://a?requireSSL=true => no-verify
        jdbc:mysql://a?verifyServerCertificate=true => verify-full
        jdbc:mysql://a?useSSL=false&sslMode=REQUIRED => no-verify
        jdbc:mariadb://a?useSsl=true => verify-full
        jdbc:mariadb://a?useSsl=true&trustServerCertificate=true => no-verify
        jdbc:mariadb://a?useSsl&disableSslHostnameVerification&serverSslCert=ca => verify-ca-only",
    ) {
        assert_eq!(
            parse(text).unwrap().tls.as_ref().map_or("off", ClientTls::mode),
            mode,
            "{text}"
        );
    }
}

#[test]
fn a_mode_that_verifies_less_than_its_other_spelling_is_pointed_out() {
    for (query, advice) in [
        ("ssl-mode=REQUIRED", Some("sslmode=no-verify")),
        ("sslmode=required&ssl-ca=ca", Some("sslmode=verify-ca-only")),
        ("ssl-mode=VERIFY_CA&ssl-ca=ca", Some("sslmode=verify-ca-only")),
        ("ssl-mode=VERIFY_CA", None),
        ("sslmode=require", None),
        ("sslmode=no-verify", None),
    ] {
        let warning = parse(&format!("mysql://a?{query}")).unwrap().tls_warning;
        assert_eq!(warning.and_then(|text| text.rsplit(' ').next()), advice, "{query}");
    }
}

#[test]
fn a_mistake_is_named_and_no_value_is_shown() {
    for (text, cause) in rows(
        r#"postgres://me:s3cret => host:port
        postgres://a,/s3cret => host:port
        postgres://:s3cret/ids => port
        postgres:///ids => ?host=/var/run/postgresql
        postgres://${HOST}/ids => variable
        postgres://a,b/ids?port=1,2,3 => each host a port
        postgres://a/ids?hostaddr=s3cret => IP address
        postgres://me:s3cret?x=s3cret@a/ids => percent-encode
        postgres://a/ids?sslmod=s3cret => unknown option sslmod; did you mean sslmode?
        postgres://a/ids?password=x&sslmod=s3cret => did you mean sslmode?
        postgres://a/ids?colour=s3cret => unknown option colour
        postgres://a/ids?password=x&s3cret=y => %26
        postgres://a/ids?s3cret => NAME=VALUE
        postgres://a/ids?password:s3cret=x => NAME=VALUE
        postgres://a/ids?sslmode=s3cret => sslmode is one of
        postgres://a/ids?sslmode=required => sslmode is one of
        postgres://a/ids?sslcert=s3cret => go together
        postgres://a/ids?sslmode=disable&channel_binding=require => needs TLS
        postgres://a/ids?dbname=s3cret => the database twice
        postgres://me:s3cret@a/ids?password=other => the password twice
        postgres://a/ids?currentSchema=a&options=-csearch_path=b => the search_path twice
        postgres://a/ids?schema=a&currentSchema=b => the schema twice
        postgres://a/ids?schema= => schema is empty
        postgres://a/ids?sslaccept=s3cret => sslaccept is
        mysql://a/ids?schema=s3cret => can't honour schema
        mysql://a/ids?sslmode=require&ssl-mode=REQUIRED => sslmode twice
        etcd+s3cret://a => unknown kind of store
        postgres://a/ids?currentSchema= => currentSchema is empty
        postgres://a/ids?target_session_attrs=standby => uses the primary
        postgres://a/ids?gssencmode=require => no GSSAPI
        postgres://a/ids?service=s3cret => can't honour service
        postgres://a/ids?sslpassword=s3cret => can't honour sslpassword
        postgres://a/ids?table=t => unknown option table
        mysql://a/ids;password=s3cret => options follow one ?
        mysql://a/ids&pasword=s3cret => options follow one ?
        mysql://a/ids password=s3cret => options follow one ?
        mysql://a/ids%3Fpassword=s3cret => options follow one ?
        mysql://a/ids/password=s3cret => options follow one ?
        mysql://a;password=s3cret/ids => options follow one ?
        mysql://me;password=s3cret@a/ids => options follow one ?
        mysql://a:3306/ids;password=p@s3cret => options follow one ?
        mysql://a/ids?user=me;password=s3cret => user has run on
        mysql://a/ids?useUnicode=true?sslMode=REQUIRED => useUnicode has run on
        mysql://a/ids?socket=s3cret => absolute path
        mysql://a/ids?table=a`s3cret => table is the name
        mysql://a/ids?table=other.s3cret => table is the name
        mysql://a/ids?table=NEXTID_tags => can't start with nextid_
        mysql://a/ids?table= => table is empty
        mysql://a/ids?table=a&table=b => table twice
        jdbc:mysql://a/ids?useSSL=s3cret => useSSL is true or false
        jdbc:mysql://a/ids?tlsVersions=TLSv1.3 => must list TLSv1.2
        jdbc:mysql://a/ids?trustCertificateKeyStorePassword=s3cret => no Java key store
        jdbc:mysql://a/ids?serverRSAPublicKeyFile=s3cret => can't pin the server's key
        jdbc\:mysql\://a\:3306/ids?password\=s3cret => backslashes
        jdbc:mysql://a/ids?password\=s3cret => backslashes
        leaf.jdbc.url=jdbc:mysql://me:s3cret@a/ids => URL alone
        "mysql://me:s3cret@a/ids => URL alone
        jdbc:oracle://me:s3cret@a/ids => unknown kind of store
        etcd://a?sslmode=prefer => either with TLS or without
        etcd://%2Fs3cret => host:port"#,
    ) {
        let error = parse(text).unwrap_err();
        assert!(error.contains(cause) && !error.contains("s3cret"), "{text}: {error}");
    }
}

#[test]
fn a_password_in_the_users_name_is_cut_from_a_servers_error() {
    for text in ["postgres://me%3As3cret@a/ids", "mysql://a/ids?user=me:s3cret"] {
        let hide = |cause: &str| parse(text).unwrap().hide_password(cause.into());
        for cause in [r#"failed for user "me:s3cret""#, "denied for user 'me:s3c'@'localhost'"] {
            let shown = hide(cause);
            assert!(shown.contains("me:(hidden)") && !shown.contains("s3c"), "{shown}");
        }
        assert_eq!(hide("error: no answer"), "error: no answer");
    }
}

#[test]
fn the_server_gets_the_rest_of_options_as_written() {
    let text = r"postgres://a?options=-c x=a\ b -c search_path=my\ ids  --y=\\ -c";
    let options = parse(text).unwrap().postgres;
    assert_eq!(options.search_path.as_deref(), Some("my ids"));
    assert_eq!(options.server_options.unwrap().expose(), r"-c x=a\ b --y=\\ -c");
}

#[test]
fn files_start_at_the_base_and_one_named_system_is_still_a_file() {
    let base = tempfile::tempdir().unwrap();
    let roots = |name: &str| {
        let url = Url::parse(&format!("etcd://a?sslrootcert={name}"), base.path());
        url.unwrap().unwrap().tls.unwrap().roots
    };
    assert_eq!(roots("my+ca.pem"), Roots::File(base.path().join("my ca.pem")));
    assert_eq!(roots("system"), Roots::System);
    std::fs::write(base.path().join("system"), "").unwrap();
    assert_eq!(roots("system"), Roots::File(base.path().join("system")));
}

#[test]
fn a_prefix_in_etcd_keeps_a_line_break_at_its_end() {
    for text in ["etcd://a/ids\n", "etcd://me:p?w@a/ids\n"] {
        let url = parse(text).unwrap();
        assert!(url.path == "ids\n" && url.typo_in_path.is_some(), "{url:?}");
    }
}

#[test]
fn no_name_has_two_rules() {
    for scheme in [Scheme::Postgres, Scheme::Mysql] {
        let mut seen = std::collections::HashSet::new();
        known::all(scheme).for_each(|(name, _)| assert!(seen.insert(known::plain(name)), "{name}"));
    }
}

proptest::proptest! {
    #[test]
    fn no_text_causes_a_panic(
        text in r#"(jdbc:)?(postgresql|mysql|etcd):(//)?([a1é/:@?&=,;%()\[\]\\ "]|%2F|host=|port=|options=){0,16}"#
    ) {
        if let Some(Ok(url)) = Url::parse(&text, Path::new("")) {
            assert!(!url.hosts.is_empty() && url.hosts.len() == url.host_names.len(), "{url}");
        }
    }
}
