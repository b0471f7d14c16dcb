import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.sessions.context.redaction import scrub


def noise(length):
    return ("q7Zp2Lm9Xw4Rt8Kb" * length)[:length]


def edge(word, kind="RSA "):
    return f"-----{word} {kind}PRIVATE" + " KEY-----"


# Built from pieces, so that secret scanners leave this file alone.
SHAPES = [
    ("API key", "sk-" + noise(48)),
    ("API key", "sk-" + "proj-" + noise(20) + "_-" + noise(60)),
    ("API key", "sk-" + "ant-api03-" + noise(90)),
    ("API key", "sk_" + "live_" + noise(24)),
    ("API key", "AK" + "IA" + noise(16).upper()),
    ("API key", "AI" + "za" + noise(35)),
    ("API key", "gsk" + "_" + noise(52)),
    ("API key", "SG" + f".{noise(22)}.{noise(43)}"),
    ("token", "gh" + "p_" + noise(36)),
    ("token", "github" + "_pat_" + noise(22) + "_" + noise(59)),
    ("token", "gl" + "pat-" + noise(20)),
    ("token", "xo" + "xb-1234567890-1234567890123-" + noise(24)),
    ("token", "xa" + "pp-1-A012-345-" + noise(40)),
    ("token", "hf" + "_" + noise(34)),
    ("token", "1234567890" + ":AA" + noise(33)),
    ("token", f"M{noise(25)}.G{noise(5)}.{noise(38)}"),
    ("token", f"ey{'J' + noise(20)}.ey{'J' + noise(40)}.{noise(43)}"),
    ("email", "ana.o'neil+work@mail.example.co.uk"),
    ("email", "josé@example.com"),
    ("phone number", "+1 (415) 555-0132"),
    ("phone number", "+14155550132"),
    ("phone number", "+44 20 7946 0958"),
    ("phone number", "(415) 555-0132"),
    ("phone number", "415-555-0132"),
    ("phone number", "415.555.0132"),
    ("phone number", "020 7946 0958"),
    ("phone number", "06 39 98 12 34"),
    ("card number", "4111 1111 1111 1111"),
    ("card number", "5555-5555-5555-4444"),
    ("card number", "4242424242424242"),
    ("card number", "3782 822463 10005"),
]

# In each template, § is the secret.
PLACES = [
    *[
        ("password", template, secret)
        for secret in ("hunter2", "swordfish", "Tr0ub4dor&3", "p@ss;w0rd!", "83749201")
        for template in (
            "the password is §",
            "The password for the staging database is §.",
            "my password was § and it leaked",
            "DB_PASSWORD=§\nDB_HOST=db",
            "export PGPASSWORD='§'",
            "SMTP_PASS=§",
            '{"password": "§", "user": "ana"}',
            '{\\"password\\": \\"§\\"}',
            "db:\n  password: §\n  port: 5432",
            "password: |\n  §\n",
            "- **Password:** §",
            "- **Password**: `§`",
            "the password is **§**, she said",
            "login --password § --verbose",
            "login --password=§",
            "<password>§</password>",
            "Server=db;Pwd=§;Port=1",
            "https://example.com/login?password=§&next=home",
            "curl -s -u ana:§ https://example.com",
            "mysql -u root -p§ shop",
            "sshpass -p '§' ssh host",
        )
    ],
    ("password", "log in with password § please", "hunter2"),
    ("password", "I changed the password to § today", "hunter2"),
    ("password", "password: §", "student"),
    ("password", "PASSWORD=§", "SUPER_SECRET"),
    ("phone number", "office/§", "+44 20 7946 0958"),
    ("password", "| Password | § |", "hunter2"),
    ("password", 'passphrase = "§"', "correct horse battery staple"),
    ("password", "password: §\nuser: ana", "purple horse battery staple"),
    ("password", '"password": "§"', 'ab\\"cd'),
    ("password", 'password="§"', "a few words " * 40),
    *[
        (kind, template, secret)
        for secret in (noise(32), "0f3a" * 10, "123e4567-e89b-12d3-a456-426614174000", noise(900))
        for kind, template in (
            ("API key", "the API key is § (rotate it)"),
            ("API key", "X-Api-Key: §"),
            ("API key", "apiKey: '§'"),
            ("API key", "ACME_KEY=§"),
            ("API key", "API_KEY_PROD=§"),
            ("API key", "**API key:** `§`"),
            ("API key", 'os.environ["ACME_API_KEY"] = "§"'),
            ("token", "deploy --token § --now"),
            ("token", "use the token § for staging"),
            ("token", "https://example.com/a?access_token=§&page=2"),
            ("token", 'curl -H "Authorization: Bearer §"'),
            ("token", "Authorization: §"),
            ("secret", '"client_secret":"§"'),
            ("credentials", "https://example.com/a?v=1&sig=§"),
            ("credentials", "https://§@example.com/org/repo.git"),
        )
    ],
    ("API key", "aws_secret_access_key = §", f"/{noise(12)}/{noise(12)}+{noise(13)}"),
    ("secret", "JWT_SECRET=§", "opensesame"),
    ("token", "Authorization: Basic §", "YW5hOnB3"),
    ("token", "https://hooks.slack.com/services/§", "T000/B000/" + noise(24)),
    ("token", "https://discord.com/api/webhooks/123/§", noise(68)),
    ("token", "https://api.telegram.org/§/getMe", "bot123456789" + ":AA" + noise(33)),
    ("cookie", "Cookie: §\nAccept: */*", "sid=abc123; theme=dark"),
    ("credentials", "postgres://§@db.example.com:5432/shop", "ana:hunter2"),
    ("credentials", "postgres://§@db/shop", "ana:p@ss"),
    ("credentials", "postgres://§@db/shop", "ana:a/b#c"),
    ("credentials", "redis://§@10.0.0.1:6379", ":hunter2"),
    ("email", "https://example.com/?to=§&a=1", "ana%40example.com"),
    ("email", "Author: Ana <§>", "ana@example.com"),
    ("phone number", "phone: §", "4155550132"),
    ("phone number", "§ 2027-01-05", "+1 415 555 0132"),
    ("card number", "2027 § 123", "4111 1111 1111 1111"),
]

SURVIVORS = """\
commit 7da00cd, or 7da00cd1f3b2a49c8e5d6f708192a3b4c5d6e7f8 in full, and 1234567
Fix auth: 7da00cd; all tests pass: 7da00cd
git@github.com:org/repo.git and ssh://git@host.example.com:22/org/repo.git and deploy@host.example.com:apps/web.git
https://ana@bitbucket.org/org/repo.git and git+https://github.com/org/repo.git@v1.2.3
123e4567-e89b-12d3-a456-426614174000 and 41111111-1111-1111-8111-111111111111
key: 123e4567-e89b-12d3-a456-426614174000
/home/ana/.ssh/id_rsa, gateway/util/secrets.py:12, gateway/auth/token.py and C:\\Users\\ana\\secret.txt
PWD=/home/ana, password_file: /run/secrets/db, private_key: ~/.ssh/id_ed25519, token: ./token.txt
pkg@1.2.3, @scope/pkg@2.0.0-beta.rc, actions/checkout@v4, icon@2x.png, python 3.11.7, token@1.2.3
http://localhost:5173/@vite/client and https://packages.example.org/@scope/pkg
2027-01-05, 05/01/2027 10:00, 01-02-2027 10 times, 2027-01-05T09:00:00+01:00, 09:00:00 +0100 2027
192.168.100.200:8080, 10.0.0.1:5432 and [::1]:443
#1234, PROJ-1234567, +120 -45 lines, 1,234,567,890 tokens, +37.7749295
-1001234567890, 123456789, 1712345678.123456, 1712345678123, 411111111111111118, 4111 1111 1111 1112
sessionKey: agent:main:telegram:group:-1001234567890:topic:42
the session key is agent:main:slack:channel:C0123456789:thread:1712345678.123456
key=agent:main:subagent:123e4567-e89b-12d3-a456-426614174000
The token is refreshed hourly. The token is invalid. The secret is to keep it simple.
The password is stored in the vault, the password is wrong, and the password is case-sensitive.
The password is part of the URL. The password is 12 characters long. Send the password to support.
Password: must be at least 12 characters
Add a password reset flow, with password hashing and token rotation.
max_tokens: 4096, tokens=1400, token_count: 123456789012, "maxTokens": 8192, token: 4096
token_url: https://example.com/oauth2/token
Bearer authentication is used. Authorization: required for all routes
apiKey: ${OPENAI_API_KEY}, password=$DB_PASSWORD, token: "{{ secrets.TOKEN }}", API_KEY=<your key>
postgres://ana:${DB_PASSWORD}@db.example.com/shop and Authorization: Bearer ${TOKEN}
API_KEY=your-key-here, password: ********, OPENAI_API_KEY=sk-..., token: [secret], password: null
The API key is `OPENAI_API_KEY`, and the token is in `.env`.
def login(password: str, token: str | None = None): token = os.environ["TOKEN"]; secret = get_secret()
risk-assessment-for-the-2027-release, sk-learn-compatible-estimators-v2, xoxb-style tokens
mkdir -p build && ssh -p 2222 host && mysql -u root -p shop
client = Client(api_key=api_key); self._secret = secrets.token_hex(16)
[redacted password] python3, [redacted API key]: release2027, [redacted token] = something
PASSWORD=
It starts with -----BEGIN PRIVATE KEY----- and goes on."""


@pytest.mark.parametrize(("kind", "secret"), SHAPES)
def test_a_known_shape_goes_wherever_it_stands(kind, secret):
    for template in ("§", "Use §.", "(`§`)", "**§**", '["§", 1]', "这是§。", "a\n§\nb"):
        assert scrub(template.replace("§", secret)) == template.replace("§", f"[redacted {kind}]")


@pytest.mark.parametrize(("kind", "template", "secret"), PLACES, ids=lambda value: value[:30])
def test_a_value_goes_because_of_where_it_stands(kind, template, secret):
    assert scrub(template.replace("§", secret)) == template.replace("§", f"[redacted {kind}]")


BODY = "\n".join([noise(64)] * 3 + ["Ab3="])


@pytest.mark.parametrize(
    "key",
    [
        f"{edge('BEGIN')}\n{BODY}\n{edge('END')}",
        f"{edge('BEGIN', 'OPENSSH ')}\n{BODY}\n{edge('END', 'OPENSSH ')}".replace("\n", "\\n"),
        f"{edge('BEGIN', '')}\n{BODY}\n{edge('END', '')}".replace("\n", "\n> "),
        f"{edge('BEGIN')}\n{BODY}",
        f"{edge('BEGIN')}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n{BODY}",
        f"{BODY}\n{edge('END')}",
    ],
    ids=["whole", "in JSON", "quoted", "no end", "encrypted with no end", "no beginning"],
)
def test_a_private_key_goes_and_the_text_around_it_stays(key):
    assert scrub(f"Found:\n{key}\n\nNext steps") == "Found:\n[redacted private key]\n\nNext steps"


@pytest.mark.parametrize("text", SURVIVORS.splitlines())
def test_what_a_reader_needs_survives(text):
    assert scrub(text) == text


PIECES = [secret for _, secret in SHAPES] + [edge("BEGIN"), edge("END"), "[redacted token]", noise(20), "hunter2"]
PIECES += ["password", "token", "key", " is ", "Bearer ", "Authorization: ", "Cookie: ", "://", "?sig=", "mysql -p"]
PIECES += [*" \n:=@\"'`.-_/&[]\\1a", "**"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_scrubbing_twice_changes_nothing_more(text):
    once = scrub(text)
    assert scrub(once) == once


@pytest.mark.parametrize(
    "unit", ["a", "1 ", "a.", "a@", "a%40", "key-", "token=$", "://a:", "-eyJ", 'password="', edge("BEGIN")]
)
def test_a_secret_after_a_long_hostile_run_is_found(unit):
    assert scrub(unit * (50_000 // len(unit)) + "\nana@example.com").endswith("\n[redacted email]")
