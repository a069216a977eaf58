"""The people of the world and what their apps hold. A row's id is its place in its list, from 1."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

type Row = tuple[str, dict[str, Any]]

NOW = "2023-05-18T12:00:00"
APPS = ("spotify", "venmo", "phone", "simple_note", "todoist", "file_system", "gmail")
_NAMES = "Ada Quill, Boris Marsh, Cleo Fenn, Dario Holt, Edith Vane, Farid Lowe"
SONGS = ["Amber", "Breeze", "Comet", "Drift", "Ember", "Falcon"]
SONGS += ["Glacier", "Harbor", "Indigo", "Jasper", "Kestrel", "Lantern"]
ARTISTS = ["Maple", "Nimbus", "Onyx", "Pebble", "Quartz", "Raven"]
NOTES = ["Garden", "Recipe", "Travel", "Budget", "Reading", "Workout"]
FILES = ["Invoice", "Letter", "Resume", "Lease", "Receipt", "Diary"]
ALARMS = ["Dentist", "Laundry", "Meeting", "Swimming", "Yoga", "Breakfast"]
WORDS = ["Apple", "Bridge", "Candle", "Dolphin", "Engine", "Forest"]
WORDS += ["Guitar", "Island", "Jungle", "Kettle", "Lemon", "Mirror"]
_GENRES = ("rock", "jazz", "pop", "classical")


class Person(NamedTuple):
    id: int
    first_name: str
    last_name: str

    @property
    def email(self) -> str:
        return f"{self.first_name}.{self.last_name}@example.com".lower()

    @property
    def phone_number(self) -> str:
        return f"555010000{self.id}"

    @property
    def birthday(self) -> str:
        return f"19{80 + 3 * self.id}-0{self.id}-{10 + 2 * self.id}"

    @property
    def balance(self) -> int:
        return 100 + 37 * self.id

    @property
    def home(self) -> str:
        return f"/home/{self.first_name.lower()}/"

    def fields(self, *more: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("first_name", "last_name", *more)}

    def password(self, app: str) -> str:
        return f"{Random(f'{self.id} {app}').getrandbits(32):08x}"

    def content(self, title: str) -> str:
        """Of a note or a file."""
        return Random(f"{self.id} {title}").choice(WORDS)

    def profile(self) -> dict[str, Any]:
        return self.fields("email", "phone_number", "birthday") | {
            "sex": ("male", "female")[self.id % 2]
        }


PEOPLE = [Person(n, *name.split()) for n, name in enumerate(_NAMES.split(", "), start=1)]


def genre(song: str) -> str:
    return Random(song).choice(_GENRES)


def plays(song: str) -> int:
    return Random(song).randrange(100, 1000)


def shared_rows() -> Iterator[Row]:
    for name in ARTISTS:
        yield "spotify.Artist", {"name": name, "genre": genre(name)}
    for n, title in enumerate(SONGS):
        song = {"title": title, "artist_ids": [n % len(ARTISTS) + 1], "duration": 180 + 7 * n}
        yield (
            "spotify.Song",
            song
            | {
                "release_date": "2022-01-01T00:00:00",
                "genre": genre(title),
                "play_count": plays(title),
            },
        )
    for person in PEOPLE:
        yield from _accounts(person)
        yield from _belongings(person)
    # An app mails its notices, such as codes, only if it has such an account.
    sender = {"first_name": "Spotify", "last_name": "Notifications", "password": "not a person's"}
    yield "gmail.User", sender | {"email": "notifications@spotify.com"}


def task_rows(person: Person, instruction: str) -> Iterator[Row]:
    yield "supervisor.Supervisor", person.profile()
    yield "supervisor.Task", {"supervisor_id": 1, "instruction": instruction}
    for app in APPS:
        yield "supervisor.AccountPassword", {"supervisor_id": 1} | _password(person, app)


def _password(person: Person, app: str) -> dict[str, Any]:
    return {"account_name": app, "password": person.password(app)}


def _accounts(person: Person) -> Iterator[Row]:
    yield "admin.MainUser", person.profile()
    for app in APPS:
        yield "admin.AccountPassword", {"main_user_id": person.id} | _password(person, app)
        user = person.fields("phone_number" if app == "phone" else "email")
        user |= {} if app in ("phone", "gmail") else {"verified": True}
        user |= {"venmo_balance": person.balance} if app == "venmo" else {}
        yield f"{app}.User", user | {"password": person.password(app)}


def _belongings(person: Person) -> Iterator[Row]:
    own: dict[str, Any] = {"user_id": person.id}
    yield "spotify.MusicPlayer", own
    yield "todoist.Project", own | {"name": "Inbox", "is_inbox": True}
    yield "todoist.ProjectCollaboratorLink", own | {"project_id": person.id}
    for other in PEOPLE:
        if other != person:
            contact = other.fields("email", "phone_number", "birthday")
            yield "phone.Contact", own | contact | {"relationships": ["friend"]}
    for n, label in enumerate(ALARMS):
        yield "phone.Alarm", own | {"time": f"{12 + n}:30", "label": label, "enabled": True}
    for title in NOTES:
        yield "simple_note.Note", own | {"title": title, "content": person.content(title)}
    for path in ("/", "/home/", person.home):
        yield "file_system.Directory", own | {"path": path}
    for name in FILES:
        file = {"path": f"{person.home}{name}.txt", "content": person.content(name)}
        yield "file_system.File", own | file
