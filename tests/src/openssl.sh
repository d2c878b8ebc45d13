# Makes certificates in the current folder, as people make them. Unless a name says otherwise, a
# server's is for `localhost`, and its key is `key`.
set -eu

cat >openssl.cnf <<'END'
[req]
distinguished_name = nothing
[nothing]
[ca]
default_ca = issuing
[issuing]
database = index
new_certs_dir = issued
rand_serial = yes
unique_subject = no
default_md = sha256
default_days = 365
policy = any
[any]
commonName = supplied
[authority]
basicConstraints = critical,CA:TRUE
subjectKeyIdentifier = hash
[constrained]
basicConstraints = critical,CA:TRUE
nameConstraints = critical,permitted;DNS:example
[self_signed]
basicConstraints = critical,CA:TRUE
subjectAltName = DNS:localhost
[server]
subjectAltName = DNS:localhost
authorityKeyIdentifier = keyid
[elsewhere]
subjectAltName = DNS:*.example,DNS:*.fleet.example
[client]
subjectAltName = DNS:localhost
extendedKeyUsage = clientAuth
END
export OPENSSL_CONF=openssl.cnf
mkdir issued
: >index

ec_key() { openssl genpkey -algorithm EC -pkeyopt "ec_paramgen_curve:${2:-P-256}" -out "$1"; }
rsa_key() { openssl genpkey -algorithm RSA -pkeyopt "rsa_keygen_bits:$2" -out "$1"; }

# FILE KEY COMMON_NAME [FLAGS]
self_signed() {
    file=$1 key=$2 name=$3 && shift 3
    openssl req -x509 -key "$key" -subj "/CN=$name" -days 365 -out "$file" "$@"
}

# FILE KEY COMMON_NAME ISSUER ISSUERS_KEY [FLAGS]
issue() {
    file=$1 key=$2 name=$3 issuer=$4 issuers_key=$5 && shift 5
    openssl req -new -key "$key" -subj "/CN=$name" -out request
    openssl ca -batch -notext -cert "$issuer" -keyfile "$issuers_key" -in request -out "$file" "$@"
}

for key in key root_key middle_key other_key; do ec_key $key; done
ec_key p521_key P-521
rsa_key rsa_key 2048
rsa_key small_key 1024
openssl pkey -in key -aes128 -passout pass:hunter2 -out encrypted_key
openssl rsa -in rsa_key -traditional -aes128 -passout pass:hunter2 -out old_encrypted_key
openssl pkey -in key -outform der -out der_key

past="-startdate 20200101000000Z -enddate 20200229000000Z"
self_signed root root_key root -extensions authority
self_signed other_root other_key "other root" -extensions authority
self_signed own_ca rsa_key localhost -extensions self_signed
self_signed own_ca_again rsa_key localhost -extensions self_signed
self_signed twin_root other_key root -extensions authority
self_signed small small_key localhost -extensions self_signed
self_signed p521 p521_key localhost -extensions self_signed
self_signed nameless key "" -subj /O=nobody -extensions authority
issue middle middle_key middle root root_key -extensions authority
issue expired_middle middle_key middle root root_key -extensions authority $past
issue narrow_middle middle_key middle root root_key -extensions constrained

issue under_p521 key server p521 p521_key -extensions server
issue usual key server root root_key -extensions server
issue under_twin key server twin_root other_key -extensions server
issue deep key server middle middle_key -extensions server
issue elsewhere key localhost root root_key -extensions elsewhere
issue for_clients key client root root_key -extensions client
issue sha1 key server root root_key -extensions server -md sha1
issue soon key server root root_key -extensions server -days 20
issue expired key server root root_key -extensions server $past
issue early key server root root_key -extensions server \
    -startdate 20900101000000Z -enddate 20910101000000Z
# With no extensions. Before OpenSSL 3.2, that makes it version 1.
issue common_name key localhost root root_key
openssl x509 -in usual -outform der -out der

cat deep middle >chain
cat root middle deep >reversed
cat middle deep root middle deep key >jumbled_with_key
cat expired usual >renewed
cat deep expired_middle >lapsed_chain
cat deep root >gap
cat deep expired_middle middle >both_middles
cat deep narrow_middle >outside_its_cas_names
rm -r issued
