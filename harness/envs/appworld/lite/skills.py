"""The steps that tasks are made of: how each is asked for, solved and tested."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, Self

from harness.envs.appworld.lite import population as world
from harness.envs.appworld.lite.population import Person


@dataclass(frozen=True)
class Slots:
    """What a step's templates are filled from. Each uses a few."""

    me: Person
    friend: Person
    song: str
    artist: str
    note: str
    file: str
    alarm: str
    name: str
    word: str
    number: int

    @classmethod
    def draw(cls, me: Person, rng: Random) -> Self:
        friends = [person for person in world.PEOPLE if person != me]
        lists = (
            world.SONGS,
            world.ARTISTS,
            world.NOTES,
            world.FILES,
            world.ALARMS,
            *[world.WORDS] * 2,
        )
        song, artist, note, file, alarm, name, word = map(rng.choice, lists)
        return cls(
            me,
            rng.choice(friends),
            song,
            artist,
            note,
            file,
            alarm,
            name,
            word,
            rng.randint(10, 21),
        )

    def fields(self) -> dict[str, Any]:
        """Also the ids that tests need."""
        ids = {"song_id": world.SONGS.index(self.song) + 1}
        return vars(self) | ids | {"artist_id": world.ARTISTS.index(self.artist) + 1}


@dataclass(frozen=True)
class Step:
    app: str
    wording: str
    code: str
    """An API call a line. The app's access token is in a variable of its name."""


@dataclass(frozen=True)
class Lookup(Step):
    """Its wording is a noun phrase, and its code sets `value`."""

    truth: Callable[[Slots], object]


@dataclass(frozen=True)
class Deed(Step):
    """Where its wording takes a `{text}`, that is a word or what a lookup found."""

    change: str
    """`added`, `updated` or `removed`, and the model, of which exactly one record is."""
    record: Mapping[str, str]
    side_effects: tuple[str, ...] = field(default=())


_SONG = "song = apis.spotify.search_songs(query='{song}')[0]\n"
_NOTE = "note = apis.simple_note.search_notes(query='{note}', access_token=simple_note)[0]\n"
_CONTACT = (
    "contact = apis.phone.search_contacts(query='{friend.first_name}', access_token=phone)[0]\n"
)
_PAYEE = "payee = apis.venmo.search_users(query='{friend.first_name}', access_token=venmo)[0]\n"
_OWN_SONG = {"user_id": "{me.id}", "song_id": "{song_id}"}
_PAYMENT = {"sender_id": "{me.id}", "receiver_id": "{friend.id}", "amount": "{number}.0"}
_MAIL = ("gmail.Email", "gmail.GlobalEmailThread", "gmail.UserEmailThread")

LOOKUPS = {
    "birthday": Lookup(
        "supervisor",
        "my birthday",
        "value = apis.supervisor.show_profile()['birthday']",
        lambda slots: slots.me.birthday,
    ),
    "genre": Lookup(
        "spotify",
        "the genre of the Spotify song '{song}'",
        "value = apis.spotify.search_songs(query='{song}')[0]['genre']",
        lambda slots: world.genre(slots.song),
    ),
    "plays": Lookup(
        "spotify",
        "the play count of the Spotify song '{song}'",
        "value = apis.spotify.search_songs(query='{song}')[0]['play_count']",
        lambda slots: world.plays(slots.song),
    ),
    "balance": Lookup(
        "venmo",
        "my Venmo balance in whole dollars",
        "value = int(apis.venmo.show_venmo_balance(access_token=venmo)['venmo_balance'])",
        lambda slots: slots.me.balance,
    ),
    "address": Lookup(
        "phone",
        "the email address of my phone contact {friend.first_name}",
        _CONTACT.replace("contact =", "value =").strip() + "['email']",
        lambda slots: slots.friend.email,
    ),
    "readnote": Lookup(
        "simple_note",
        "the content of '{note}' in Simple Note",
        _NOTE + "value = apis.simple_note.show_note(note_id=note['note_id'], "
        "access_token=simple_note)['content']",
        lambda slots: slots.me.content(slots.note),
    ),
    "readfile": Lookup(
        "file_system",
        "the content of ~/{file}.txt in my file system",
        "value = apis.file_system.show_file(file_path='~/{file}.txt', "
        "access_token=file_system)['content']",
        lambda slots: slots.me.content(slots.file),
    ),
}

DEEDS = {
    "like": Deed(
        "spotify",
        "Like the song '{song}' on Spotify.",
        _SONG + "apis.spotify.like_song(song_id=song['song_id'], access_token=spotify)",
        "added spotify.SongLike",
        _OWN_SONG,
        ("spotify.Song",),
    ),
    "save": Deed(
        "spotify",
        "Add the song '{song}' to my Spotify library.",
        _SONG + "apis.spotify.add_song_to_library(song_id=song['song_id'], access_token=spotify)",
        "added spotify.UserLibrarySong",
        _OWN_SONG,
    ),
    "follow": Deed(
        "spotify",
        "Follow the artist '{artist}' on Spotify.",
        "artist = apis.spotify.search_artists(query='{artist}')[0]\n"
        "apis.spotify.follow_artist(artist_id=artist['artist_id'], access_token=spotify)",
        "added spotify.UserArtistFollowing",
        {"user_id": "{me.id}", "artist_id": "{artist_id}"},
    ),
    "playlist": Deed(
        "spotify",
        "Create a Spotify playlist whose title is {text}.",
        "apis.spotify.create_playlist(title={text}, access_token=spotify)",
        "added spotify.Playlist",
        {"user_id": "{me.id}", "title": "{text}"},
    ),
    "pay": Deed(
        "venmo",
        "Pay {friend.first_name} ${number} on Venmo.",
        _PAYEE + "apis.venmo.create_transaction(receiver_email=payee['email'], amount={number}, "
        "access_token=venmo)",
        "added venmo.Transaction",
        _PAYMENT,
        ("venmo.User", "venmo.Notification"),
    ),
    "request": Deed(
        "venmo",
        "Ask {friend.first_name} for ${number} on Venmo.",
        _PAYEE + "apis.venmo.create_payment_request(user_email=payee['email'], amount={number}, "
        "access_token=venmo)",
        "added venmo.PaymentRequest",
        _PAYMENT,
        ("venmo.Notification",),
    ),
    "text": Deed(
        "phone",
        "Text {friend.first_name} from my phone with only {text}.",
        _CONTACT + "apis.phone.send_text_message(phone_number=contact['phone_number'], "
        "message={text}, access_token=phone)",
        "added phone.GlobalTextMessage",
        {"sender_id": "{me.id}", "receiver_id": "{friend.id}", "message": "{text}"},
        ("phone.UserTextMessage",),
    ),
    "alarm": Deed(
        "phone",
        "Set an alarm on my phone for {number}:00.",
        "apis.phone.create_alarm(time='{number}:00', access_token=phone)",
        "added phone.Alarm",
        {"user_id": "{me.id}", "time": "{number}:00", "enabled": "True"},
    ),
    "silence": Deed(
        "phone",
        "Turn off the alarm labelled '{alarm}' on my phone.",
        "alarm = next(a for a in apis.phone.show_alarms(page_limit=20, access_token=phone) "
        "if a['label'] == '{alarm}')\n"
        "apis.phone.update_alarm(alarm_id=alarm['alarm_id'], enabled=False, access_token=phone)",
        "updated phone.Alarm",
        {"user_id": "{me.id}", "label": "{alarm}", "enabled": "False"},
    ),
    "note": Deed(
        "simple_note",
        "Write a note titled '{name}' in Simple Note that holds only {text}.",
        "apis.simple_note.create_note(title='{name}', content={text}, access_token=simple_note)",
        "added simple_note.Note",
        {"user_id": "{me.id}", "title": "{name}", "content": "{text}"},
    ),
    "pin": Deed(
        "simple_note",
        "Pin the note '{note}' in Simple Note.",
        _NOTE + "apis.simple_note.update_note(note_id=note['note_id'], pinned=True, "
        "access_token=simple_note)",
        "updated simple_note.Note",
        {"user_id": "{me.id}", "title": "{note}", "pinned": "True"},
    ),
    "todo": Deed(
        "todoist",
        "Put a task in my Todoist inbox whose title is {text}.",
        "apis.todoist.create_task(project_id=0, title={text}, access_token=todoist)",
        "added todoist.Task",
        {"project_id": "{me.id}", "title": "{text}"},
    ),
    "project": Deed(
        "todoist",
        "Start a Todoist project named '{name}'.",
        "apis.todoist.create_project(name='{name}', access_token=todoist)",
        "added todoist.Project",
        {"user_id": "{me.id}", "name": "{name}"},
        ("todoist.ProjectCollaboratorLink",),
    ),
    "write": Deed(
        "file_system",
        "Make ~/{name}.txt in my file system, holding only {text}.",
        "apis.file_system.create_file(file_path='~/{name}.txt', content={text}, "
        "access_token=file_system)",
        "added file_system.File",
        {"path": "{me.home}{name}.txt", "content": "{text}"},
        ("file_system.Directory",),
    ),
    "delete": Deed(
        "file_system",
        "Delete ~/{file}.txt from my file system.",
        "apis.file_system.delete_file(file_path='~/{file}.txt', access_token=file_system)",
        "removed file_system.File",
        {"path": "{me.home}{file}.txt"},
        ("file_system.Directory",),
    ),
    "mail": Deed(
        "gmail",
        "Mail {friend.first_name} on Gmail, with the subject '{name}' and as its body {text}.",
        "reader = apis.gmail.search_users(query='{friend.first_name}')[0]\n"
        "apis.gmail.send_email(email_addresses=[reader['email']], subject='{name}', body={text}, "
        "access_token=gmail)",
        "added gmail.Email",
        {
            "sender_id": "{me.id}",
            "recipient_ids": "[{friend.id}]",
            "subject": "{name}",
            "body": "{text}",
        },
        _MAIL,
    ),
}
