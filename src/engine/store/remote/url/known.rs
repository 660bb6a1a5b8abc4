//! Every option that a URL can have, and what nextid does about it.
//!
//! The names are those of libpq, pgJDBC, MySQL's clients, Connector/J 5.1 to 9.1, and the common
//! ones of MariaDB's JDBC driver, Prisma, SQLAlchemy's drivers and Rails. An option is ignored only if it changes neither which store is
//! used nor how the connection is secured.

use super::form::Scheme;

/// An option that nextid honours. Several names can stand for one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptionKey {
    User,
    Password,
    Database,
    Host,
    HostAddress,
    Port,
    Socket,
    SearchPath,
    /// Prisma's one schema, whose name is taken as it is written.
    Schema,
    Table,
    ServerOptions,
    ApplicationName,
    ChannelBinding,
    SslMode,
    Root,
    /// MySQL's `ssl-ca`. Given alone it verifies the issuer, where `sslrootcert` verifies the name too.
    MysqlRoot,
    Certificate,
    PrivateKeyFile,
    TlsVersions,
    Ssl,
    UseSsl,
    RequireSsl,
    VerifyCertificate,
    TrustCertificate,
    SkipHostName,
    /// Prisma's `sslaccept`.
    SslAccept,
    /// Asks for the full check, whatever the mode.
    VerifyIdentity,
}

impl OptionKey {
    /// Whether another value could lead to another store.
    pub fn chooses_store(self) -> bool {
        use OptionKey::{Database, Host, HostAddress, Port, Schema, SearchPath, Socket, Table};
        matches!(self, Database | Host | HostAddress | Port | Socket | SearchPath | Schema | Table)
    }
}

/// What nextid does about an option.
#[derive(Clone, Copy)]
pub enum Rule {
    Honour(OptionKey),
    /// It tunes a driver that nextid doesn't use, or something that nextid sets for itself.
    Ignore,
    /// The same, for an option whose value is itself a list of `name=value`.
    IgnoreList,
    /// These values ask for what nextid does anyway. Any other is refused, for this reason.
    Only(&'static [&'static str], &'static str),
    /// It matters, and nextid can't honour it. The text gives the reason or the way out.
    Refuse(&'static str),
}

impl Rule {
    /// Whether a value may look like further options.
    pub fn takes_any_text(self) -> bool {
        matches!(
            self,
            Self::Honour(OptionKey::Password | OptionKey::ServerOptions) | Self::IgnoreList
        )
    }
}

/// The name and the rule of each option for this kind of database.
pub fn all(scheme: Scheme) -> impl Iterator<Item = (&'static str, Rule)> {
    let own: &[&[Row]] = match scheme {
        Scheme::Postgres => &[EVERY_STORE, BOTH_DATABASES, POSTGRES],
        Scheme::Mysql => &[EVERY_STORE, BOTH_DATABASES, MYSQL],
        Scheme::Etcd => &[EVERY_STORE],
    };
    let rows = own.iter().copied().flatten();
    rows.flat_map(|(names, rule)| names.split_whitespace().map(|name| (name, *rule)))
}

/// Looks an option up. Returns its name as messages should spell it, and its rule.
pub fn find(scheme: Scheme, name: &str) -> Option<(&'static str, Rule)> {
    let wanted = plain(name);
    all(scheme).find(|(known, _)| plain(known) == wanted)
}

/// A name without what the clients disagree on: `sslmode`, `sslMode` and `ssl-mode` are one option.
pub fn plain(name: &str) -> String {
    name.replace(['-', '_'], "").to_ascii_lowercase()
}

/// Names with spaces between them, and their rule.
type Row = (&'static str, Rule);

const NEEDS_PRIMARY: &str = "nextid writes, and so uses the primary";
const NO_JAVA: &str = "it names Java code";
const NO_JAVA_STORE: &str = "it reads no Java key store; export the certificates as PEM files, and \
    give those as sslrootcert, or sslcert and sslkey";
const NO_REVOCATION: &str = "it reads no lists of revoked certificates";
const NO_OTHER_LOGIN: &str = "it logs in with one password or a certificate, as the server asks";
const NO_TLS_TUNING: &str = "it uses TLS 1.2 or 1.3, with the ciphers of rustls";
const DIRECT_ONLY: &str = "it connects straight to the URL's hosts, from any local address";

const EVERY_STORE: &[Row] = &[
    ("user", Rule::Honour(OptionKey::User)),
    ("password", Rule::Honour(OptionKey::Password)),
    ("sslmode", Rule::Honour(OptionKey::SslMode)),
    ("sslrootcert", Rule::Honour(OptionKey::Root)),
    ("sslcert", Rule::Honour(OptionKey::Certificate)),
    ("sslkey", Rule::Honour(OptionKey::PrivateKeyFile)),
    (
        "target_session_attrs",
        Rule::Only(&["read-write", "primary", "any", "prefer-standby"], NEEDS_PRIMARY),
    ),
];

const BOTH_DATABASES: &[Row] = &[
    ("dbname database", Rule::Honour(OptionKey::Database)),
    ("host", Rule::Honour(OptionKey::Host)),
    ("port", Rule::Honour(OptionKey::Port)),
    ("ssl", Rule::Honour(OptionKey::Ssl)),
    ("sslcrl sslcrldir ssl-crlpath", Rule::Refuse(NO_REVOCATION)),
    ("socketFactory socketFactoryArg", Rule::Refuse(NO_JAVA)),
    ("localSocketAddress", Rule::Refuse(DIRECT_ONLY)),
    (
        "connect_timeout socketTimeout tcpKeepAlive tcpNoDelay useUnicode characterEncoding
        charset",
        Rule::Ignore,
    ),
    // Prisma's.
    ("sslaccept", Rule::Honour(OptionKey::SslAccept)),
    (
        "sslidentity",
        Rule::Refuse("it reads no PKCS #12 file; give PEM files as sslcert and sslkey"),
    ),
    ("sslpassword", Rule::Refuse("sslkey must be a PEM file that is not encrypted")),
    (
        "pgbouncer connection_limit pool_timeout statement_cache_size max_connection_lifetime
        max_idle_connection_lifetime",
        Rule::Ignore,
    ),
    // Rails's.
    ("username", Rule::Honour(OptionKey::User)),
    (
        "pool max_connections min_connections max_age keepalive timeout checkout_timeout
        idle_timeout reaping_frequency min_threads max_threads encoding collation reconnect
        prepared_statements statement_limit advisory_locks query_cache min_messages read_timeout
        write_timeout wait_timeout strict connection_retries retry_deadline verify_timeout",
        Rule::Ignore,
    ),
];

const POSTGRES: &[Row] = &[
    ("hostaddr", Rule::Honour(OptionKey::HostAddress)),
    ("currentSchema search_path schema_search_path", Rule::Honour(OptionKey::SearchPath)),
    ("schema", Rule::Honour(OptionKey::Schema)),
    ("options", Rule::Honour(OptionKey::ServerOptions)),
    ("application_name", Rule::Honour(OptionKey::ApplicationName)),
    ("channel_binding", Rule::Honour(OptionKey::ChannelBinding)),
    (
        "targetServerType",
        Rule::Only(
            &["primary", "master", "any", "preferPrimary", "preferSecondary", "preferSlave"],
            NEEDS_PRIMARY,
        ),
    ),
    ("readOnly", Rule::Only(&["false"], NEEDS_PRIMARY)),
    ("replication", Rule::Only(&["false", "off", "no", "0"], "nextid runs ordinary SQL")),
    ("gssencmode", Rule::Only(&["disable", "allow", "prefer"], "nextid has no GSSAPI")),
    ("sslcertmode", Rule::Only(&["allow"], "nextid shows sslcert if the server asks for it")),
    ("sslsni", Rule::Only(&["1"], "nextid always sends the host's name")),
    ("ssl_min_protocol_version", Rule::Only(&["TLSv1", "TLSv1.1", "TLSv1.2"], NO_TLS_TUNING)),
    ("service servicefile", Rule::Refuse("it reads no service file; put the settings in the URL")),
    ("passfile", Rule::Refuse("it reads no .pgpass file; use password_file or password_env")),
    ("requirepeer", Rule::Refuse("it doesn't check which user runs the server")),
    (
        "require_auth scram_client_key scram_server_key oauth_issuer oauth_client_id
        oauth_client_secret oauth_scope",
        Rule::Refuse(NO_OTHER_LOGIN),
    ),
    (
        "sslfactory sslfactoryarg sslhostnameverifier sslpasswordcallback",
        Rule::Refuse("it names Java code; use sslrootcert=FILE, or sslmode=no-verify"),
    ),
    ("authenticationPluginClassName", Rule::Refuse(NO_JAVA)),
    (
        "client_encoding fallback_application_name keepalives keepalives_idle keepalives_interval
        keepalives_count tcp_user_timeout sslcompression sslnegotiation ssl_max_protocol_version
        min_protocol_version max_protocol_version krbsrvname gsslib gssdelegation
        load_balance_hosts adaptiveFetch adaptiveFetchMaximum adaptiveFetchMinimum
        allowEncodingChanges assumeMinServerVersion autosave binaryTransfer binaryTransferDisable
        binaryTransferEnable cancelSignalTimeout classLoaderStrategy cleanupSavepoints
        connectExecutor connectExecutorArg convertBooleanToNumeric databaseMetadataCacheFields
        databaseMetadataCacheFieldsMiB defaultRowFetchSize disableColumnSanitiser
        escapeSyntaxCallMode flushCacheOnDdl groupStartupParameters gssResponseTimeout
        gssUseDefaultCreds hideUnprivilegedObjects hostRecheckSeconds jaasApplicationName
        jaasLogin kerberosServerName loggerFile loggerLevel loginTimeout logServerErrorDetail
        logUnclosedConnections maxResultBuffer maxSendBufferSize pemKeyAlgorithm preferQueryMode
        preparedStatementCacheQueries prepared_statement_cache_size
        preparedStatementCacheSizeMiB prepareThreshold
        protocolVersion queryTimeout quoteReturningIdentifiers readOnlyMode receiveBufferSize
        reWriteBatchedInserts reWriteBatchedInsertsSize scramMaxIterations sendBufferSize
        sslResponseTimeout sspiServiceClass stringtype unknownLength useSpnego xmlFactoryFactory",
        Rule::Ignore,
    ),
];

const MYSQL: &[Row] = &[
    ("table", Rule::Honour(OptionKey::Table)),
    ("socket unix_socket localSocket", Rule::Honour(OptionKey::Socket)),
    ("ssl-ca", Rule::Honour(OptionKey::MysqlRoot)),
    ("ssl_verify_identity ssl_check_hostname sslverify", Rule::Honour(OptionKey::VerifyIdentity)),
    ("schema", Rule::Refuse("on MySQL the database in the URL's path is the schema")),
    ("serverSslCert", Rule::Honour(OptionKey::Root)),
    ("useSSL", Rule::Honour(OptionKey::UseSsl)),
    ("requireSSL", Rule::Honour(OptionKey::RequireSsl)),
    ("verifyServerCertificate ssl_verify_cert", Rule::Honour(OptionKey::VerifyCertificate)),
    ("trustServerCertificate", Rule::Honour(OptionKey::TrustCertificate)),
    ("disableSslHostnameVerification", Rule::Honour(OptionKey::SkipHostName)),
    (
        "tlsVersions tls-version enabledTLSProtocols enabledSslProtocolSuites",
        Rule::Honour(OptionKey::TlsVersions),
    ),
    (
        "allowPublicKeyRetrieval get-server-public-key",
        Rule::Only(&["true", "1"], "without TLS, nextid asks the server for its key"),
    ),
    ("dnsSrv", Rule::Only(&["false"], DIRECT_ONLY)),
    ("fipsCompliantJsse", Rule::Only(&["false"], NO_TLS_TUNING)),
    ("fallbackToSystemTrustStore", Rule::Only(&["true"], "to trust other roots, give ssl-ca")),
    (
        "serverRSAPublicKeyFile server-public-key-path",
        Rule::Refuse("it can't pin the server's key; use TLS"),
    ),
    ("ssl-capath", Rule::Refuse("give the roots in one file, as ssl-ca")),
    ("ssl-cipher tls-ciphers tlsCiphersuites enabledSSLCipherSuites", Rule::Refuse(NO_TLS_TUNING)),
    (
        "trustCertificateKeyStoreUrl trustCertificateKeyStoreType trustCertificateKeyStorePassword
        clientCertificateKeyStoreUrl clientCertificateKeyStoreType
        clientCertificateKeyStorePassword trustStore trustStoreType trustStorePassword keyStore
        keyStoreType keyStorePassword keyPassword keyStoreProvider KeyManagerFactoryProvider
        trustManagerFactoryProvider sslContextProvider",
        Rule::Refuse(NO_JAVA_STORE),
    ),
    (
        "auth-method authenticationPlugins defaultAuthenticationPlugin
        disabledAuthenticationPlugins restrictedAuth credentialType password1 password2 password3
        idTokenFile ldapServerHostname ociConfigFile ociConfigProfile
        authenticationOpenidConnectCallbackHandler authenticationWebAuthnCallbackHandler",
        Rule::Refuse(NO_OTHER_LOGIN),
    ),
    ("propertiesTransform", Rule::Refuse(NO_JAVA)),
    ("socksProxyHost socksProxyPort socksProxyRemoteDns namedPipePath", Rule::Refuse(DIRECT_ONLY)),
    ("sessionVariables connectionAttributes", Rule::IgnoreList),
    (
        "allowLoadLocalInfile allowLoadLocalInfileInPath allowMasterDownConnections
        allowMultiQueries allowNanAndInf allowReplicaDownConnections allowSlaveDownConnections
        allowSourceDownConnections allowUrlInLocalInfile alwaysSendSetIsolation
        autoClosePStmtStreams autoDeserialize autoGenerateTestcaseScript autoReconnect
        autocommit binary_prefix local_infile
        autoReconnectForPools autoSlowLog blobsAreStrings blobSendChunkSize cacheCallableStmts
        cacheDefaultTimeZone cachePrepStmts cacheResultSetMetadata cacheServerConfiguration
        callableStmtCacheSize capitalizeTypeNames characterSetResults clientInfoProvider
        clobberStreamingResults clobCharacterEncoding compensateOnDuplicateKeyUpdateCounts
        compression compression-algorithms compression-level connectionCollation
        connectionLifecycleInterceptors connectionTimeZone continueBatchOnError
        createDatabaseIfNotExist customCharsetMapping databaseTerm defaultFetchSize
        detectCustomCollations disconnectOnExpiredPasswords dontCheckOnDuplicateKeyUpdateInSQL
        dontTrackOpenResources dumpMetadataOnColumnNotFound dumpQueriesOnException
        dynamicCalendars elideSetAutoCommits emptyStringsConvertToZero emulateLocators
        emulateUnsupportedPstmts enableEscapeProcessing enablePacketDebug enableQueryTimeouts
        exceptionInterceptors explainSlowQueries failOverReadOnly fallbackToSystemKeyStore
        forceConnectionTimeZoneToSession functionsNeverReturnBlobs gatherPerfMetrics
        generateSimpleParameterMetadata getProceduresReturnsFunctions ha.enableJMX
        ha.loadBalanceStrategy haEnableJMX haLoadBalanceStrategy
        holdResultsOpenOverStatementClose ignoreNonTxTables
        includeInnodbStatusInDeadlockExceptions includeThreadDumpInDeadlockExceptions
        includeThreadNamesAsStatementComment initialTimeout interactiveClient
        jdbcCompliantTruncation largeRowSizeThreshold loadBalanceAutoCommitStatementRegex
        loadBalanceAutoCommitStatementThreshold loadBalanceBlacklistTimeout
        loadBalanceBlocklistTimeout loadBalanceConnectionGroup loadBalanceEnableJMX
        loadBalanceExceptionChecker loadBalanceHostRemovalGracePeriod loadBalancePingTimeout
        loadBalanceSQLExceptionSubclassFailover loadBalanceSQLStateFailover loadBalanceStrategy
        loadBalanceValidateConnectionOnSwapServer locatorFetchBufferSize logger logSlowQueries
        logXaCommands maintainTimeStats maxAllowedPacket maxByteArrayAsHex maxQuerySizeToLog
        maxReconnects maxRows metadataCacheSize netTimeoutForStreamingResults
        noAccessToProcedureBodies noDatetimeStringSync noTimezoneConversionForDateType
        noTimezoneConversionForTimeType nullCatalogMeansCurrent nullDatabaseMeansCurrent
        nullNamePatternMatchesAll openTelemetry overrideSupportsIntegrityEnhancementFacility
        packetDebugBufferSize padCharsWithSpace paranoid parseInfoCacheFactory
        passwordCharacterEncoding pedantic permitMysqlScheme pinGlobalTxToPhysicalConnection
        populateInsertRowWithDefaultValues prepStmtCacheSize prepStmtCacheSqlLimit
        preserveInstants processEscapeCodesForPrepStmts profilerEventHandler profileSQL
        queriesBeforeRetryMaster queriesBeforeRetrySource queryInfoCacheFactory queryInterceptors
        queryTimeoutKillsConnection readFromMasterWhenNoSlaves readFromSourceWhenNoReplicas
        readOnlyPropagatesToServer reconnectAtTxEnd relaxAutoCommit
        replicationConnectionGroup replicationEnableJMX reportMetricsIntervalMillis resourceId
        resultSetSizeThreshold retainStatementAfterResultSetClose retriesAllDown
        rewriteBatchedStatements rollbackOnPooledClose roundRobinLoadBalance runningCTS13
        scrollTolerantForwardOnly secondsBeforeRetryMaster secondsBeforeRetrySource
        selfDestructOnPingMaxOperations selfDestructOnPingSecondsLifetime sendFractionalSeconds
        sendFractionalSecondsForTime serverAffinityOrder serverConfigCacheFactory serverTimezone
        slowQueryThresholdMillis slowQueryThresholdNanos statementInterceptors
        strictFloatingPoint strictUpdates tcpRcvBuf tcpSndBuf tcpTrafficClass timezone
        tinyInt1isBit traceProtocol trackSessionState transformedBitIsBoolean
        treatMysqlDatetimeAsTimestamp treatUtilDateAsTimestamp ultraDevHack useAffectedRows
        useBlobToStoreUTF8OutsideBMP useBulkStmts useColumnNamesInFindColumn useCompression
        useConfigs useCursorFetch useDirectRowUnpack useDynamicCharsetInfo useFastDateParsing
        useFastIntParsing useGmtMillisForDatetimes useHostsInPrivileges useInformationSchema
        useJDBCCompliantTimezoneShift useJvmCharsetConverters useLegacyDatetimeCode
        useLocalSessionState useLocalTransactionState useNanosForElapsedTime
        useOldAliasMetadataBehavior useOldUTF8Behavior useOnlyServerErrorMessages
        useReadAheadInput useServerPrepStmts useSqlStateCodes useSSPSCompatibleTimezoneShift
        useStreamLengthsInPrepStmts useTimezone useUnbufferedInput useUsageAdvisor
        utf8OutsideBmpExcludedColumnNamePattern utf8OutsideBmpIncludedColumnNamePattern
        yearIsDateType zeroDateTimeBehavior",
        Rule::Ignore,
    ),
];
