"""The commonest words of English, as Gopher lists them, and of other languages in Latin letters.

The others tell that a document is not English. So none of their words is common in English text or in code.
Languages in other scripts need no list.
"""

ENGLISH = "the be to of and that have with"

OTHERS = {
    "Afrikaans": "nie vir wat het hulle ook sal ek",
    "Albanian": "të në dhe një për që nga është",
    "Azerbaijani": "və bir bu ilə üçün olan ki də",
    "Basque": "eta ez da bat dira ere izan du",
    "Catalan": "de la que els amb és una les",
    "Croatian, Bosnian, Serbian": "je se na za da su od koji",
    "Czech, Slovak": "se sa na je že pro ako jako",
    "Danish, Norwegian": "og er på til det som ikke med",
    "Dutch": "de het een van en dat voor niet",
    "Esperanto": "la kaj de estas en al ke ne",
    "Estonian": "ja ei et oli ka kui mis ning",
    "Finnish": "ja ei että oli se ovat myös kun",
    "French": "de le la les et des est une",
    "German": "der die und das ist nicht mit von",
    "Hausa": "da ya ta na ba cikin kuma wanda",
    "Hungarian": "az és hogy nem egy meg vagy csak",
    "Icelandic": "og að er sem við á í ekki",
    "Indonesian, Malay": "yang dan di untuk dengan ini dari tidak",
    "Irish, Scottish Gaelic": "agus na ar ag le sé tha bhí",
    "Italian": "di il che la è una della con",
    "Javanese, Sundanese": "lan ing sing iku kang jeung anu dina",
    "Kinyarwanda": "mu ku na ko muri ngo kandi ni",
    "Kurdish": "û ku bi ji li di xwe de",
    "Latin": "et est ut cum quod sed qui quae",
    "Latvian": "un ir ar uz ka kas lai arī",
    "Lithuanian": "ir kad yra su iš buvo bet kaip",
    "Malagasy": "ny sy ary dia izay tsy fa ao",
    "Maltese": "li ta il fil minn biex dan kien",
    "Maori": "te ki ka ko ngā nga ana kua",
    "Polish": "się na nie jest że w dla od",
    "Portuguese, Galician": "de que da em para não uma unha",
    "Romanian": "de și şi în la cu pe este",
    "Slovene": "je se na za da ki pa tudi",
    "Somali": "iyo oo ka ku ee ay waxaa ayaa",
    "Spanish": "de la que el en los una por",
    "Swahili": "na ya wa kwa ni za katika kuwa",
    "Swedish": "och att är det som på för med",
    "Tagalog, Cebuano": "ang ng sa na mga ay nga ug",
    "Turkish": "ve bir bu için ile da de olarak",
    "Uzbek": "va bu bilan uchun ham bir edi esa",
    "Vietnamese": "của và là các có được trong không",
    "Welsh": "yn yr ar mae ei wedi gan bod",
    "Yoruba, Igbo": "ni ti àti tí ní na nke ndị",
    "Zulu, Xhosa": "ukuthi futhi kodwa uma ukuba kanye noma kwaye",
}
