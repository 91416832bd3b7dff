"""English function words, and the pieces that contractions leave."""

ENGLISH = """
about above across after again against all almost along already also although always am among an
and another any anyone anything are aren around as at be because been before behind being below
beside between beyond both but by can cannot could couldn did didn do does doesn doing don done
down during each either else enough even ever every everyone everything few for from further had
hadn has hasn have haven having he her here hers herself him himself his how however if in indeed
into is isn it its itself just least less ll many may me might mine more most much must my myself
neither never no nobody none nor not nothing now of off often on once one only onto or other others
our ours ourselves out over own per perhaps quite rather re same shall she should shouldn since so
some someone something still such than that the their theirs them themselves then there therefore
these they this those though through thus to too toward towards under unless until up upon us ve
very via was wasn we were weren what whatever when where whereas whether which while who whoever
whom whose why will with within without would wouldn yet you your yours yourself yourselves
"""
