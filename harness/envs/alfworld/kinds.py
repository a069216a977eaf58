"""The kinds of object and receptacle in ALFWorld, as its text spells them."""

_WORDS = """
alarmclock apple armchair baseballbat basketball bathtubbasin bed blinds book boots bowl box bread
butterknife cabinet candle cart cd cellphone chair cloth coffeemachine coffeetable countertop
creditcard cup curtains desk desklamp diningtable dishsponge drawer dresser egg floorlamp footstool
fork fridge garbagecan glassbottle handtowel handtowelholder houseplant kettle keychain knife ladle
laptop laundryhamper laundryhamperlid lettuce lightswitch microwave mirror mug newspaper ottoman
painting paintinghanger pan papertowel papertowelroll pen pencil peppershaker pillow plate plunger
poster pot potato remotecontrol safe saltshaker scrubbrush shelf showerdoor showerglass sidetable
sinkbasin soapbar soapbottle sofa spatula spoon spraybottle statue stoveburner stoveknob teddybear
television tennisracket tissuebox toaster toilet toiletpaper toiletpaperhanger toiletpaperroll
tomato towel towelholder tvstand vase watch wateringcan window winebottle
"""
KINDS = frozenset(_WORDS.split())
