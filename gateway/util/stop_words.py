"""Words that say nothing about a text's subject: grammar, greetings and acknowledgements."""

ENGLISH = """
a about above after again against all also am an and another any anything are aren as at be because been before being
below between both but by can cannot could couldn d did didn do does doesn doing don done down during each either else
even ever few for from further get gets getting go goes going gone got had hadn has hasn have haven having he her here
hers herself him himself his how i if im in into is isn it its itself just let ll m many may me might more most much
must my myself no nor not now of off on once only or other our ours ourselves out over own re really s same shall she
should shouldn so some something still such t than that the their theirs them themselves then there these they this
those through to too under until up us ve very was wasn we went were weren what whats when where whether which while
who whom whose why will with would wouldn yet you your yours yourself yourselves
ah ahead alright awesome bye cheers continue cool fine good goodbye great haha hello hey hi hmm k lol nice nope oh ok
okay perfect please pls proceed sorry sounds sure thank thanks thx ty well wow yeah yep yes yup
know recall remember remind said say tell told
"""

# Without those that are also English words with a meaning, such as "die", "war", "son" and "pain".
OTHER_SPACED = """
al como cual cuando de del donde el en es esta gracias hola la las lo los mi mis para pero por que se si su un una y
au avec bonjour ce dans des du est et etait il je le les ma merci mes mon oui pas quel quelle qui salut une vous
auf bitte danke das dem der ein eine hallo ich ist ja mein meine mit nein nicht sie und von weiter wie wo zu
da e em eu meu minha nao obrigada obrigado ola os qual um uma che ciao di grazie mia mio
а без бы был была были было в вот все вы где да давай дальше для до его ее если есть же за и из или их к как какая
какие какой когда кто ладно ли меня мне мое мои мой моя мы на не нет но ну о об ок он она они от по пожалуйста пока
привет с спасибо так там то ты у уже хорошо что это этот я
أنا أنت أين أهلا إلى أن أو التي الذي حسنا شكرا على عن في كان كيف لا ما ماذا متى مرحبا مع من نعم هذا هذه هل هو هي و
आप और कब कहाँ का की के कैसे को कौन क्या ठीक था थी थे धन्यवाद नमस्ते नहीं ने पर मेरा मेरी मेरे में मैं यह वह से हाँ है हैं
감사합니다 고마워 고마워요 그 나 나는 내 네 뭐야 뭐였지 뭐예요 안녕 안녕하세요 알겠어 어디 언제 응 제 좋아
"""

# These are cut out of running text, so none may be a common part of longer words.
UNSPACED = """
的 了 是 吗 嗎 呢 吧 啊 嗯 我们 我們 我 你好 您好 你 您 他 她 它
这个 這個 那个 那個 这 這 在 什么 什麼 怎么 怎麼 多少 哪里 哪裡
谢谢 謝謝 好的 继续 繼續 再见 再見 请问 請問 記得 记得
ありがとうございます ありがとう こんにちは こんばんは おはようございます おはよう
ください でした でしたか です ですか ました ます 私 何 了解 続けて
ครับ ค่ะ ขอบคุณ สวัสดี อะไร ของ ฉัน คือ ไหม โอเค
"""

# These are searched for, but are never taken for rare, however short the history.
EVERYDAY = """
actually add always answer ask back bad best better big bit call change check code come day easy end enough error
example explain feel file find first fix give happen hard help idea keep kind last later life like line list little
long look lot love make maybe mean message morning name need never new next night number old one open part people place
point problem put question quick read real really reply right run see send set short show small start stop take talk
test text thing think three time today tomorrow tonight try turn two use wait want way week word work write wrong year
yesterday
"""
