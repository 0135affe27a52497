"""Column and channel names that devices and programs use, as regular expressions.

Each pattern matches a complete name in the form that `column_roles.normalize_name` returns:
lower case, without a unit, and with single spaces between words and numbers.
"""

_QUALIFIERS = r"( (id|number|num|nr|no|index|idx|name|code|type|\d+))*"
_EVENT = (
    "(event|evt|marker|mrk|cue|trig|trigger|trg|ttl|sti|stim|stimulus|stimuli|stimulation"
    "|annotation)s?"
)
_EVENT_FIELD = r"id|code|name|type|date|duration|index|value|int|hardware|channel|ch|line|in|out"

CLOCK_NAMES = (
    "(.* )?time ?stamps?( .*)?",
    r"times?( (s|ms|us|ns|secs?|seconds|\d+( hz)?))?",  # OpenViBE appends the sampling rate
    "t [mun]?s",
    "onset",
    "(start|end|stop|unix|lsl|system|device|local|utc|elapsed|epoch) ?time( m?s)?",
    "date( ?time)?",
    "clock",
)

COUNTER_NAMES = (
    r"(.* )?counter( \d+)?",
    "idx",
    "row( ?(names?|number|num|no))?",
    "(sample|packet|package|frame|seq|sequence)( ?(index|idx|number|num|nr|no))?",
    "(sample|packet|package) count",
    # pandas
    r"index( level \d+)?",
    "level 0",
    r"unnamed 0( \d+)?",
)

MARKER_NAMES = (
    rf"{_EVENT}( ?({_EVENT}|{_EVENT_FIELD}|\d+))*",
    r".* (marker|trigger)( \d+)?",
    r"(dig )?d ?trig( \d+)?",
    "status",  # BioSemi
    "elements",  # Mind Monitor
)

LABEL_NAMES = (
    f".*label[sn]?{_QUALIFIERS}",
    f"(class|target|condition){_QUALIFIERS}",
    ".* class",
    "y( ?(train|test|val|valid|true))?|(train|test|val|valid) ?y",
)

ID_NAMES = (
    "(.* )?id",
    "(trials?|groups?|run|session|subject|participant|epoch|block|window)"
    "( ?(id|number|num|nr|no|index|idx|name|code))?",
)

STATUS_NAMES = (
    "bat(t|tery)?( ?(level|percent|percentage|voltage))?",
    "(.* )?(contact|signal) ?quality( .*)?",
    "(.* )?impedances?( .*)?",
    "(sampling|sample) ?(rate|frequency)|sfreq|srate",
    "not used|rssi",
    "(raw ?)?cq( .*)?|eq [a-z].*|interpolated",  # Emotiv
    "sync|high ?bit ?flex|saturation ?flag",  # Emotiv
    "hsi( .*)?|head ?band ?on|is good( .*)?",  # Muse
    "poor ?signal( .*)?",  # NeuroSky
    "validation( indicator)?|delta ?time|dt",  # Unicorn
)

SENSOR_NAMES = (
    # Physiological signals
    "(.* )?([hvlri]?(eog|e[ck]g|emg)[a-z]*|ppg|gsr|eda)( .*)?",
    "(resp|respiration|respiratory|temp|temperature|plet|pleth|s[ap] ?o 2)( .*)?",
    "(pulse|heart ?rate|hr|ibi|bursts|suppr|blink ?strength)( .*)?",
    # Polysomnography
    "(loc|roc|chin|airflow|thor|thorax|abdo|abdomen|snore)( .*)?",
    # Motion
    "(.* )?(acc(el(erometer)?)?[xyz]?|gyr(o(scope)?)?[xyz]?|magnetometer)( .*)?",
    "acceleration( .*)?|[xyz] dir|mag ?[xyz]",
    # Auxiliary inputs
    "(.* )?aux( .*)?",
    "(auxiliary|misc|optics|photic|ergo|audio|photo ?diode)( .*)?",
    r"(dc|erg|exg|bip|ain|din) \d+( ref)?",
    r"(analog|digital)( channel)? \d+( .*)?|other( \d+)?",  # OpenBCI
    # Values that the vendor's software derives
    "(mot|pm|mc|fe) [a-z].*",  # Emotiv
    "mellow|concentration",  # Mind Monitor
)

# Unlike the patterns above, these match a word within a name.
EEG_WORDS = (
    "(fp|af|f|fc|ft|c|t|cp|tp|p|po)( ?z| ([1-9]|10))|o( ?z| ([129]|10))",  # the 10-10 system
    "eeg|exg channel",
    "delta|theta|alpha|beta|gamma",
)
