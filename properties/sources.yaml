# Where the named data sets come from. Files are in the order: sequences, item map, user map.
url: https://raw.githubusercontent.com/DiMarzioBian/ABXI/72e52c9f85c740cb5dbdab11f7e5a70eb28ae00d/data
credit: Amazon reviews collected by McAuley et al., as preprocessed by the authors of ABXI.
datasets:
  food_kitchen:
    domains: [food, kitchen]
    files:
      afk/afk_50_preprocessed.txt: sha256:5f9856f574879920a70c93461add1ebc1c997b1ce6d626ba8d475315f53a4a15
      afk/map_item_50.txt: sha256:64a939f71c0c48ba181d6d24e384af1160812bdf244f20c58ef101f5fc54b3c3
      afk/map_user_50.txt: sha256:e20b90e5b7b298e38243a64eb54830d537ea5a7a3ab5ae74d6d0179142a6d684
  beauty_electronics:
    domains: [beauty, electronics]
    files:
      abe/abe_50_preprocessed.txt: sha256:e13235003725700fdc709eb78a8865bd7e4ab75dc28ae569f7a4cebcdab1e33b
      abe/map_item_50.txt: sha256:4e144f3fea1a5e8037cd56167a084ce4d73c6ccc123187055470b3da9818de74
      abe/map_user_50.txt: sha256:efcec3a6a523c25753390afee0cb2ad74f68de5dfaf27574e4108e97b8452d24
  movie_book:
    domains: [movie, book]
    files:
      amb/amb_50_preprocessed.txt: git:80bc623599d93a6b8a1bea2763734b41609d2e1b
      amb/map_item_50.txt: sha256:8ea1f481618bab61bdd81769f2ef9a1630f6aec304f622cb5f0459d00c6d6fb4
      amb/map_user_50.txt: sha256:fa0b0500a2ef857f715e520c02fef3ce96a89dc822a6c91636ef9a33aa569256
